"""A cross build for arm64, in an arm64 guest."""

from harness import builds, debs, guest
from harness.util import ROOT


def test_a_cross_build_passes_each_sets_checks():
    toolchain = ["--toolchain", ROOT / "cmake/arm64.cmake", f"-DCMAKE_SYSROOT={guest.arm64_system()}"]
    build = builds.build("arm64", *toolchain, "-DSONDE_TESTS=ON")
    # The guest has no network, and the checks' prepare() fetches for this machine's architecture.
    debs.unpack("trixie", "nginx", architecture="arm64")
    # One check swaps two builds of OpenSSL 3.0, of which arm64 has one. Another needs an installed PHP.
    selection = ["-k", "not overwritten_in_place and not linked_to_their_requests"]
    builds.assert_sets_pass(guest.ARM64, *selection, SONDE_BUILD=build, SONDE=build / "sonde")
