"""Finished results stay in the cache, so that none runs twice. Delete the folder to run anew."""

import json

FOLDER = "explaining"


def kept(cache_folder, name, compute, *arguments):
    """What ``compute(*arguments)`` gives, which JSON can hold."""
    path = cache_folder / FOLDER / f"{name}.json"
    if not path.exists():
        text = json.dumps(compute(*arguments), default=lambda value: value.tolist())
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(f"Finished {name}", flush=True)
    return json.loads(path.read_text(encoding="utf-8"))
