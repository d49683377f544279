"""Stores whose content is wrong and whose checksums are right, as someone with ill will would make them."""

import io
import json
import struct
import traceback
import zipfile
from pathlib import Path

import numpy as np
from google_crc32c import value as crc32c

from dcdask.hashing import digest

ODD = [None, True, -1, 0, 1, 7, 2**31, 2**62, 10**30, 0.5, 1e308, "", "x", "object", "../../outside", [], [[]], {}]
ODD += [[2**40], [-1, 3], {"x": 1}, "9**9**9", "__import__('os').getpid()", "\0"]


def failure_of(error):
    """The error, and the last line of dcdask that it passed."""
    frame = [each for each in traceback.extract_tb(error.__traceback__) if "dcdask" in each.filename][-1]
    return f"{error!r:.100} at {frame.filename}:{frame.lineno}"


def places(tree):
    """Each container within a JSON value, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def mutate_json(tree, rng):
    holder, key = rng.choice(list(places(tree)))
    old = holder[key]
    if rng.random() < 0.2:
        del holder[key]
        return f"{key} deleted"
    near = [old + 1, old - 1, not old] if isinstance(old, int) else [old * 2, old[1:]] if isinstance(old, list) else []
    holder[key] = rng.choice(near if near and rng.random() < 0.4 else ODD)
    return f"{key}: {old!r:.50} -> {holder[key]!r:.50}"


def mutate_arrays(data, rng):
    """Of a .npz file: a value, the shape or the type of one array, or some of its bytes."""
    arrays, buffer = dict(np.load(io.BytesIO(data))), io.BytesIO()
    name, how = rng.choice(list(arrays)), rng.choice(["value"] * 4 + ["shape", "type", "absent", "bytes"])
    values = arrays[name].copy()
    if how == "bytes":
        return scrambled(data, rng), how
    if how == "value" and values.size:
        values.flat[rng.randrange(values.size)] = np.array(rng.choice([-9, -1, 0, 1, 99, 30_000, 2**62])).astype(
            values.dtype
        )
    elif how == "shape":
        values = rng.choice([values.ravel()[1:], values[None], values.T, np.tile(values, 2)])
    elif how == "type":
        values = np.zeros(values.shape, rng.choice(["f8", "u1", "U3", "O", "c8"]))
    np.savez(buffer, **{key: each for key, each in (arrays | {name: values}).items() if (key, how) != (name, "absent")})
    return buffer.getvalue(), f"{how} of {name}"


def scrambled(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 4])):
        data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
    return bytes(data)


def npz_of(data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.writestr("data.npy", data)
    return buffer.getvalue()


def npy_header(dtype, shape):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def sealed(content):
    body = b'", ' + json.dumps({key: value for key, value in content.items() if key != "checksum"}).encode()[1:]
    return b'{"checksum": "' + digest(body).encode() + body


class Forger:
    """Changes the latest version or its first part, and puts the checksums right up to the manifest."""

    def __init__(self, store):
        self.store = Path(store)
        self.path = max(self.store.glob("versions/*.json"))
        self.manifest = json.loads(self.path.read_text())
        self.part = self.manifest["files"][0]["parts"][0]
        self.folder = self.store / "parts" / self.part["fingerprint"] / self.part["attempt"]
        self.group = json.loads((self.folder / "zarr.json").read_text())

    def put(self, path, content):
        path.write_bytes(data := content if isinstance(content, bytes) else json.dumps(content).encode())
        return digest(data)

    def save_manifest(self):
        for path in (self.path, self.path.with_suffix(".json.copy")):
            path.write_bytes(sealed(self.manifest))

    def save_group(self):
        self.part["group_digest"] = self.put(self.folder / "zarr.json", self.group)
        self.part["nbytes"] = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
        self.save_manifest()

    def array(self, name):
        return json.loads((self.folder / name / "zarr.json").read_text())

    def save_array(self, name, description):
        self.group["attributes"]["arrays"][name] = self.put(self.folder / name / "zarr.json", description)
        self.save_group()

    def save_side(self, data):
        self.part["side_digest"] = self.put(self.folder.with_suffix(".npz"), data)
        self.save_manifest()

    def save_blocks(self, data):
        self.manifest["blocks_digest"] = self.put(self.store / f"versions/blocks-{digest(data)}.npz", data)
        self.save_manifest()

    def save_shard(self, name, chunks, index=None):
        sizes, description = np.array([len(chunk) + 4 for chunk in chunks]), self.array(name)
        index = index or np.column_stack([np.cumsum(sizes) - sizes, sizes]).astype("<u8").tobytes()
        data = b"".join(piece + struct.pack("<I", crc32c(piece)) for piece in [*chunks, index])
        next((self.folder / name).glob("c.*")).write_bytes(data)
        description["attributes"] |= {"chunk_crc32c": list(map(crc32c, chunks)), "index_offset": int(sizes.sum())}
        self.save_array(name, description)

    def shard(self, name):
        """Its chunks and its index, without their checksums."""
        data = next((self.folder / name).glob("c.*")).read_bytes()
        index = data[self.array(name)["attributes"]["index_offset"] : -4]
        return [data[start : start + size - 4] for start, size in struct.iter_unpack("<QQ", index)], index

    def mutate(self, kind, rng):
        """One random change to a file of this kind. Gives its description."""
        name, what = rng.choice(list(self.group["attributes"]["arrays"])), ""
        if kind == "manifest":
            what = mutate_json(self.manifest, rng)
            self.save_manifest()
        elif kind == "record":
            record = json.loads((path := self.folder.with_name("done.json")).read_text())
            what = mutate_json(record, rng)
            path.write_bytes(sealed(record))
        elif kind == "group":
            what = mutate_json(self.group, rng)
            self.save_group()
        elif kind == "array":
            what = mutate_json(description := self.array(name), rng)
            self.save_array(name, description)
        elif kind == "side file":
            data, what = mutate_arrays(self.folder.with_suffix(".npz").read_bytes(), rng)
            self.save_side(data)
        elif kind == "block table":
            table = self.store / f"versions/blocks-{self.manifest['blocks_digest']}.npz"
            data, what = mutate_arrays(table.read_bytes(), rng)
            self.save_blocks(data)
        else:
            chunks, index = self.shard(name)
            if kind == "chunk":
                chunks[0] = scrambled(chunks[0], rng)
            self.save_shard(name, chunks, scrambled(index, rng) if kind == "shard index" else None)
        return f"{kind} ({name}) {what}"
