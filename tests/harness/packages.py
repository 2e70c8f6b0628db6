"""The Debian package and the RPM, made by CPack from the build under test."""

from harness.util import BUILD, command


def build(generator, directory, *options):
    """Returns the package that CPack's `generator`, DEB or RPM, makes in `directory`."""
    config = BUILD / "CPackConfig.cmake"
    # The builder's umask must not show in the package.
    command("cpack", "--config", config, "-G", generator, "-B", directory, *options, umask=0o077)
    (package,) = directory.glob(f"*.{generator.lower()}")
    return package
