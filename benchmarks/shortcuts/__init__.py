"""Finding and erasing shortcuts that were planted, so that the truth is known.

``python -m benchmarks.shortcuts`` compares the eraser with its peers. Each other script checks one
claim about the study or the eraser.
"""
