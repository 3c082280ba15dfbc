"""Finished results stay in a folder, so that none runs twice. Delete it to run anew."""

import json


def kept(folder, name, compute, *arguments):
    """What ``compute(*arguments)`` gives, which JSON can hold."""
    path = folder / f"{name}.json"
    if not path.exists():
        text = json.dumps(compute(*arguments), default=lambda value: value.tolist())
        folder.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(f"Finished {name}", flush=True)
    return json.loads(path.read_text(encoding="utf-8"))
