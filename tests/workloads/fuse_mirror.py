"""A FUSE server that shows the directory argv[1], read-only, at argv[2]. It caches no attribute, and like
most servers it is told of each close."""

import os
import sys

import fusepy


class Mirror(fusepy.Operations):
    def getattr(self, path, _handle=None):
        status = os.lstat(sys.argv[1] + path)
        return {key: getattr(status, key) for key in ("st_mode", "st_size", "st_nlink", "st_mtime", "st_uid")}

    def readdir(self, path, _handle):
        return os.listdir(sys.argv[1] + path)

    def readlink(self, path):
        return os.readlink(sys.argv[1] + path)

    def open(self, path, _flags):
        return os.open(sys.argv[1] + path, os.O_RDONLY)

    def read(self, _path, size, offset, handle):
        return os.pread(handle, size, offset)

    def release(self, _path, handle):
        os.close(handle)


fusepy.FUSE(
    Mirror(), sys.argv[2], foreground=True, ro=True, allow_other=True, kernel_cache=True, attr_timeout=0
)
