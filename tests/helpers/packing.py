"""Archives, made by the standard library from a mapping of names to bytes."""

import io
import tarfile
import zipfile

KINDS = ["zip", "deflated zip", "tar", "tar.gz"]


def files_of(folder, below=""):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {below + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def pack(path, kind, files):
    """In a tar, a (type, target) in place of the bytes makes a link or a special file."""
    if kind.endswith("zip"):
        method = zipfile.ZIP_STORED if kind == "zip" else zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, method, 1)
        return path
    level = {"compresslevel": 1} if kind == "tar.gz" else {}
    with tarfile.open(path, "w:" + kind[4:], **level) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path
