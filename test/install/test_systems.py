"""What sites with other build systems, package formats and distributions need."""

import re
import shlex
import shutil
import unittest

from programs import BUILD, attempt, run
from test_install import JOBS, ROOT, Case, block, files_in, in_parallel, scratch


class CMake(Case):
    @classmethod
    def setUpClass(cls):
        # Not the prefix that the build was configured for.
        stage = scratch()
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
        cls.prefix = scratch() / "my prefix"
        next(stage.rglob("share")).parent.rename(cls.prefix)

    def configure(self, project, lists):
        (project / "CMakeLists.txt").write_text(lists)
        return attempt("cmake", "-G", "Ninja", "-S", project, "-B", project / "build",
                       f"-DCMAKE_PREFIX_PATH={self.prefix}")

    def test_the_examples(self):
        project = self.copy_examples()
        done = self.configure(project, block("cmake_minimum_required"))
        self.assertEqual(done.returncode, 0, done.stderr)
        run("ninja", "-C", project / "build", "-j", JOBS)
        self.check_programs(project / "build", self.prefix)

    def test_versions_and_components_in_a_project_without_cpp(self):
        for wish, is_met in ("0.1 COMPONENTS tirpc", True), ("99", False), ("COMPONENTS other", False):
            with self.subTest(wish):
                lists = f"cmake_minimum_required(VERSION 3.16)\nproject(mine C)\nfind_package(rpcrdma {wish} REQUIRED)"
                self.assertEqual(self.configure(scratch(), lists).returncode == 0, is_met)


class Rpm(Case):
    def test_the_packages(self):
        out, tree = scratch(), scratch()
        run("env", f"CXX={shlex.join([str(ROOT / 'test/install/borrow'), str(BUILD)])}",
            ROOT / "tools/package", "--rpm", out, timeout=1500)
        packages = {run("rpm", "-qp", "--queryformat", "%{name}", path): path for path in out.glob("*.rpm")}
        self.assertEqual(sorted(packages), ["rpcrdma", *(f"rpcrdma-{part}" for part in
                                                         ("devel", "ganesha", "tirpc", "tools"))])
        ntirpc = run("pkg-config", "--modversion", "libntirpc").strip()
        self.assertRegex(run("rpm", "-qp", "--requires", packages["rpcrdma-ganesha"]),
                         rf"(?m)^libntirpc\S* = {re.escape(ntirpc)}$")
        for package in packages.values():
            self.assertNotRegex(run("rpm", "-qp", "--scripts", package), r"\b(enable|start|preset)\b")
            run("sh", "-ec", 'rpm2archive - <"$0" | tar -xz -C "$1"', package, tree)

        expected = (ROOT / "test/install/installed.txt").read_text().split()
        shipped = [path.removesuffix(".gz") for path in files_in(tree / "usr")
                   if not re.match("include/|share/(doc|licenses)/|lib/.build-id/", path)]
        self.assertEqual(shipped, expected)
        version = run("rpm", "-qp", "--queryformat", "%{version}", packages["rpcrdma"])
        ping = run("env", f"LD_LIBRARY_PATH={tree}/usr/lib64", tree / "usr/bin/rdma_rpcping", "--version")
        self.assertEqual(ping.strip(), f"rdma_rpcping {version}")


class OptionalParts(unittest.TestCase):
    def set_up_without(self, library, *flags):
        """Runs Meson with a pkg-config that does not know that library."""
        folder = scratch()
        (pkg_config := folder / "pkg-config").write_text(
            f'#!/bin/sh\ncase " $* " in *" {library} "*) exit 1;; esac\nexec {shutil.which("pkg-config")} "$@"\n')
        pkg_config.chmod(0o755)
        done = attempt("env", f"PKG_CONFIG={pkg_config}", "CMAKE=false", "meson", "setup", folder / "build", ROOT,
                       *flags)
        return done.returncode, done.stdout

    def test_they_are_left_out_with_a_message(self):
        status, output = self.set_up_without("libxxhash")
        self.assertEqual(status, 0, output)
        self.assertEqual(re.findall(r'Leaving out "(\w+)": it needs xxHash', output), ["ganesha", "tools"])
        self.assertRegex(output, r"tirpc *: YES")

    def test_so_is_the_module_if_libntirpc_does_not_compile(self):
        (headers := scratch() / "rpc").mkdir()
        (headers / "svc.h").write_text("#error from a later release\n")
        (headers.parent / "libntirpc.pc").write_text(f"Name: n\nDescription: d\nVersion: 9\nCflags: -I{headers.parent}")
        output = run("env", f"PKG_CONFIG_PATH={headers.parent}", "meson", "setup", scratch(), ROOT)
        self.assertEqual(re.findall(r'Leaving out "(\w+)": it needs libntirpc', output), ["ganesha"])

    def test_unless_they_were_asked_for(self):
        status, output = self.set_up_without("libxxhash", "-Dganesha=enabled")
        self.assertNotEqual(status, 0)
        self.assertRegex(output, "ERROR.*ganesha.*it needs xxHash")


class OldCompilers(unittest.TestCase):
    def errors_of(self, headers, *flags):
        """Each error in a program that includes one of the headers and uses it."""
        script = 'printf "#include <%s>\\nrpcrdma::Client* client;" "$0" | c++ -xc++ -fsyntax-only "$@" - 2>&1 || true'
        outputs = in_parallel(["sh", "-c", script, f"rpcrdma/{header}", *flags, f"-I{ROOT}/include"]
                              for header in headers)
        return {header: re.findall("error: (.*): No such file|error", text) for header, text in zip(headers, outputs)}

    def setUp(self):
        self.headers = sorted({path.name for path in ROOT.glob("include/rpcrdma/*.hpp")} - {"error.hpp"})

    def test_without_cpp20_there_is_one_error(self):
        wanted = ["the C++ API of rpcrdma needs C++20: compile with -std=c++20"]
        for standard in "-std=c++11", "-std=c++17":
            self.assertEqual(self.errors_of(self.headers, standard), dict.fromkeys(self.headers, wanted))

    def test_with_an_old_boost_there_is_one_error(self):
        (boost := scratch() / "boost").mkdir()
        (boost / "version.hpp").write_text("#define BOOST_VERSION 107400\n")
        self.headers.remove("rpc.hpp")
        self.assertEqual(self.errors_of(self.headers, "-std=c++20", f"-I{boost.parent}"),
                         dict.fromkeys(self.headers, ["the C++ API of rpcrdma needs Boost 1.81 or later"]))


class OtherSystems(unittest.TestCase):
    def advice(self, pretend):
        """The sandbox has a throwaway /etc, and hides dpkg's list of what is installed."""
        done = attempt("env", "PKG_CONFIG_LIBDIR=/nonexistent", f"RPCRDMA_BUILD={scratch()}", ROOT / "tools/sandbox",
                       "sh", "-ec", f'rm /etc/os-release; {pretend} >/etc/os-release; exec "$0" demo',
                       ROOT / "tools/dev")
        self.assertEqual(done.returncode, 1, done.stderr)
        (command,) = re.findall(r"^ +(sudo .*)", done.stderr, re.M)
        return shlex.split(command)

    def test_ubuntu_gets_an_apt_command(self):
        command = self.advice("echo ID=ubuntu VERSION_ID=24.04")
        self.assertEqual(command[:3], ["sudo", "apt", "install"])
        self.assertLess({"g++", "libboost-dev", "librdmacm-dev"}, set(command))

    def test_rhel_gets_a_dnf_command(self):
        libraries = "fmt", "libibverbs", "libisal", "libnl-3.0", "librdmacm", "libtirpc"
        self.assertEqual(self.advice("rm /etc/debian_version; echo ID=rhel VERSION_ID=9.6"),
                         ["sudo", "dnf", "install", *(f"pkgconfig({name})" for name in libraries)])
