"""The Debian package and the RPM, made by CPack from the build under test."""

from harness.util import BUILD, command


def build(generator, directory, *options):
    """Returns the package that CPack's `generator`, DEB or RPM, makes in `directory`."""
    command("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", directory, *options)
    (package,) = directory.glob(f"*.{generator.lower()}")
    return package
