"""The measurements behind the manual's figures. Run each as ``python -m benchmarks.FOLDER.NAME``.

`paper` reruns the paper, `speed` times the package as a whole, and each feature has a folder. No
module imports a script: what scripts share lies beside them, or in `common`. The published tables
and figures are in ``results/``.
"""
