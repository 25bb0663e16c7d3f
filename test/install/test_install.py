"""Each way in docs/installing.md, outside the checkout and by that page's own commands.

Nothing is installed on this host. For speed, only the subproject is compiled from scratch, and
that without optimization; the packages and the prefix borrow the object files of the build.
"""

import concurrent.futures
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest

from programs import BUILD, run

ROOT = pathlib.Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs/installing.md").read_text()
PROGRAMS = "fetch-client", "fetch-server", "coroutines"
JOBS = len(os.sched_getaffinity(0))


def block(start):
    """The page's block of code that starts so."""
    return re.search(rf"```\w+\n({re.escape(start)}.*?)```", PAGE, re.S)[1]


def scratch():
    return pathlib.Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))


def in_parallel(commands):
    with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
        return list(pool.map(lambda command: run(*command), commands))


def files_in(tree):
    return sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if not path.is_dir())


class Case(unittest.TestCase):
    """`under` goes before each command, to show it the installation."""

    under = ()

    def copy_examples(self):
        project = scratch() / "mine"
        shutil.copytree(ROOT / "docs/examples", project)
        run("env", "-C", project, "sh", "-ec", block("rpcgen"))
        return project

    def build_with_pkg_config(self):
        project = self.copy_examples()
        in_parallel([*self.under, "env", "-C", project, "sh", "-c", line] for line in reversed(block("cc ").splitlines()))
        return project

    def check_programs(self, folder, library):
        data = os.urandom(3_000_001)
        original, copy = folder / "original", folder / "copy"
        original.write_bytes(data)
        command = [*self.under, folder / "fetch-server", "127.0.0.1:0", original]
        server = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(server.terminate)
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        self.assertIn("3000001 of them in Write chunks", run(*self.under, folder / "fetch-client", address, copy))
        self.assertTrue(copy.read_bytes() == data)
        self.assertIn("3 replies over iwarp", run(*self.under, folder / "coroutines"))
        for program in PROGRAMS:
            self.assertRegex(run(*self.under, "ldd", folder / program), f"librpcrdma.so.1 => {library}")
        return address

    def check_tools(self, prefix, address):
        ping = run(*self.under, prefix / "bin/rdma_rpcping", "-c", 1, "-W", 60, address, "0x20049002")
        self.assertIn("is served in version 1", ping)
        self.assertIn("Usage:", run(*self.under, prefix / "bin/rpcrdma-gateway", "--help"))
        loaded = run(*self.under, prefix / "bin/rpcrdma-run", "cat", "/proc/self/maps")
        self.assertRegex(loaded, f"{prefix}/lib.*/rpcrdma/preload.so")
        drop_in = run(*self.under, "cat", prefix / "share/rpcrdma/nfs-ganesha-rdma.conf")
        module = re.search(f"LD_PRELOAD=({prefix}/.*)", drop_in)[1]
        self.assertIn(module, run(*self.under, "env", f"LD_PRELOAD={module}", "cat", "/proc/self/maps"))
        unit = run(*self.under, "cat", prefix / "lib/systemd/system/rpcrdma-gateway.service")
        self.assertIn(f"ExecStart={prefix}/bin/rpcrdma-gateway ", unit)


class Installed(Case):
    @classmethod
    def setUpClass(cls):
        cls.out = scratch()
        run("env", f"DEB_BUILD_OPTIONS=noopt noautodbgsym parallel={JOBS}", "DEB_CXXFLAGS_STRIP=-g",
            f"CXX={shlex.join([str(ROOT / 'test/install/borrow'), str(BUILD)])}", ROOT / "tools/package", cls.out, timeout=1500)
        cls.packages = {path.name.split("_")[0]: path for path in cls.out.glob("*.deb")}

    def test_from_the_packages(self):
        self.assertEqual(sorted(self.packages), sorted(re.findall(r"^\| `(\S*rpcrdma\S*)` \| `rpcrdma", PAGE, re.M)))
        tree = scratch()
        for package in self.packages.values():
            run("dpkg-deb", "--extract", package, tree)
        self.assertEqual(os.listdir(tree), ["usr"])
        self.under = ("unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-ec",
                      'mount -t overlay -o "lowerdir=$0/usr:/usr" usr /usr; exec "$@"', tree)
        address = self.check_programs(self.build_with_pkg_config(), "(/usr)?/lib/")
        self.check_tools(pathlib.Path("/usr"), address)
        version = run("dpkg-deb", "--field", self.packages["rpcrdma-tools"], "Version")
        self.assertEqual(run(*self.under, "rdma_rpcping", "--version"), f"rdma_rpcping {version}")

    def test_the_module_depends_on_the_libntirpc_that_it_was_built_for(self):
        version = run("dpkg-query", "--show", "--showformat=${Version}", "libntirpc-dev")
        depends = run("dpkg-deb", "--field", self.packages["rpcrdma-ganesha"], "Depends")
        self.assertRegex(depends, rf"libntirpc\d\S* \(= {re.escape(version)}\)")

    def test_the_packages_start_nothing(self):
        for name, package in self.packages.items():
            with self.subTest(name):
                control = scratch()
                run("dpkg-deb", "--control", package, control)
                scripts = "".join(path.read_text() for path in control.glob("p*inst"))
                # Debhelper's own lines keep a unit enabled that was, and restart one that runs.
                self.assertEqual(scripts.count("helper enable"), scripts.count("helper debian-installed"))
                self.assertNotRegex(scripts, r"=(re)?start|invoke start")
                self.assertNotRegex(run("dpkg-deb", "--contents", package), r"/etc/|\.service\.d|\.wants")
                self.assertNotRegex(run("dpkg-deb", "--field", package, "Depends", "Recommends"), "nfs-ganesha|rpcbind")

    def test_from_a_plain_prefix(self):
        # The packages' build has all but one file compiled already.
        build, prefix = self.out / "rpcrdma-work/source/build", scratch()
        run("meson", "configure", build, f"--prefix={prefix}", "--libdir=lib64")
        run("meson", "install", "-C", build)
        installed = [path for path in files_in(prefix) if not path.startswith("include/")]
        self.assertEqual(installed, pathlib.Path(__file__).with_name("installed.txt").read_text().split())
        self.assertEqual(files_in(prefix / "include"), files_in(ROOT / "include"))

        self.under = "env", f"PKG_CONFIG_PATH={prefix}/lib64/pkgconfig", f"LD_RUN_PATH={prefix}/lib64"
        self.check_tools(prefix, self.check_programs(self.build_with_pkg_config(), prefix))
        self.check_each_header_alone(prefix / "include")
        page = (prefix / "share/man/man7/rpcrdma.7").read_text()
        for key in re.findall(r"^(\w+)=", run(prefix / "bin/rdma_rpcping", "-o", "help"), re.M):
            self.assertIn(f"\\fB{key}\\fR=", page)

    def check_each_header_alone(self, folder):
        commands = []
        for header in sorted(folder.glob("rpcrdma/*.h*")):
            # libtirpc's headers use BSD's names for types, and are not strict C99 themselves.
            tirpc = ["-D_DEFAULT_SOURCE"] * (header.name == "tirpc.h")
            flags = run(*self.under, "pkg-config", "--cflags", "rpcrdma-tirpc" if tirpc else "rpcrdma",
                        *["libtirpc"] * (header.name == "typed.hpp"))
            flags = re.sub(r"-I(\S*/tirpc)", r"-isystem \1", flags).split()
            compiler = ["cc", "-std=c99", "-xc", *tirpc] if header.suffix == ".h" else ["c++", "-std=c++20", "-xc++"]
            commands.append([*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", *flags,
                             "-include", header, "/dev/null"])
        self.assertGreater(len(commands), 10)
        in_parallel(commands)


class Subproject(Case):
    def test_by_a_git_url(self):
        repository = scratch()
        git = "git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test@localhost"
        run("git", "init", "--bare", repository)
        run(*git, "-C", ROOT, "add", "--all")
        run(*git, "commit", "--no-gpg-sign", "--message=What is in the checkout now")

        project = self.copy_examples()
        (project / "subprojects").mkdir()
        (project / "subprojects/rpcrdma.wrap").write_text(block("[wrap-git]").replace("URL", repository.as_uri()))
        (project / "meson.build").write_text(block("project("))
        summary = run("meson", "setup", "--buildtype=plain", "--force-fallback-for=rpcrdma", project / "build", project)
        self.assertEqual(re.findall(r"^ {4}(?!rpcrdma)(\w+) *: YES$", summary, re.M), ["asio", "tirpc"])
        run("ninja", "-C", project / "build", "-j", JOBS, *PROGRAMS, timeout=1500)
        self.check_programs(project / "build", project)
