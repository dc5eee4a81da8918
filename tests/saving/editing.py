"""Taking a saved file apart and putting it together again, with only what docs/saving.md says of it."""

import io
import json
import zipfile

import numpy as np

import fastml


class Parts:
    def __init__(self, model, path):
        fastml.save(model, path)
        self.path = path
        with np.load(path) as members:
            self.document = json.loads(members["model.json"])
            self.arrays = {name: members[name] for name in members if name != "model.json"}

    def write(self, compression=zipfile.ZIP_STORED):
        """The document, or an array, may have been replaced by the bytes to write for it."""
        with zipfile.ZipFile(self.path, "w", compression) as archive:
            is_written = isinstance(self.document, bytes)
            archive.writestr("model.json", self.document if is_written else json.dumps(self.document))
            for name, array in self.arrays.items():
                archive.writestr(f"{name}.npy", array if isinstance(array, bytes) else npy(array))
        return self.path

    def load(self):
        return fastml.load(self.write())


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
