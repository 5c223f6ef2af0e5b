"""Runs a Linux program on an emulated Tiger Lake, since qemu has no AVX-512.

Usage: python bochs.py KERNEL PROGRAM < input > output

Bochs emulates a whole PC. So the program, its libraries and its input go into an initramfs on a
CD, and its output comes back through the debugging port, 0xE9.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_BOOT_LOADER = ["/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"]
_TIMEOUT_SECONDS = 1800

# Bochs 2.7 misreports the size of a compacted XSAVE area, and Linux would then turn AVX-512 off.
_BOOT = """
default linux
label linux
  kernel /kernel
  append initrd=/initrd quiet noxsaves clearcpuid=xsavec,pku,fsrm mitigations=off cryptomgr.notests
"""

_MACHINE = """
cpu: model=tigerlake, ips=200000000, reset_on_triple_fault=0
megs: 512
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/bochs/VGABIOS-lgpl-latest
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
display_library: term
sound: driver=dummy
speaker: enabled=0
port_e9_hack: enabled=1
log: log
panic: action=fatal
"""

_INIT = r"""
#include <fcntl.h>
#include <stdio.h>
#include <sys/io.h>
#include <sys/wait.h>
#include <unistd.h>

static void send(const char *text, unsigned short port) {
  while (*text) outb(*text++, port);
}

int main(void) {
  if (!fork()) {
    dup2(open("/input", O_RDONLY), 0);
    dup2(creat("/output", 0600), 1);
    return execl("/program", "program", NULL);
  }
  int status;
  char text[32];
  wait(&status);
  iopl(3);
  send("\noutput=", 0xe9);
  FILE *output = fopen("/output", "rb");
  for (int byte; (byte = getc(output)) != EOF;) {
    outb("0123456789abcdef"[byte >> 4], 0xe9);
    outb("0123456789abcdef"[byte & 15], 0xe9);
  }
  sprintf(text, " status=%d\n", status);
  send(text, 0xe9);
  send("Shutdown", 0x8900);
}
"""


def guest_kernel():
    """Return the Linux kernel that `install_tools.sh` has put beside the tools, if all are here."""
    places = (Path(folder).parent / "share/bochs/vmlinuz" for folder in os.get_exec_path())
    has_tools = all(map(shutil.which, ("bochs", "cpio", "genisoimage")))
    has_loader = all(map(os.path.exists, _BOOT_LOADER))
    return next(filter(Path.exists, places), None) if has_tools and has_loader else None


def run(kernel, program, given):
    """Return the program's output and its wait status."""
    with TemporaryDirectory(prefix="aoe-bochs-") as name:
        folder = Path(name)
        _write_disc(folder, kernel, _initramfs(folder / "root", program, given))
        (folder / "machine").write_text(_MACHINE)
        (folder / "commands").write_text("continue\nquit\n")  # Debian's starts in its debugger.
        done = subprocess.run(
            ["bochs", "-f", "machine", "-rc", "commands"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    if not (found := re.search(rb"output=([0-9a-f]*) status=(\d+)", done.stdout)):
        sys.exit(f"Bochs did not run the program:\n{done.stderr.decode()[-2000:]}")
    return bytes.fromhex(found[1].decode()), int(found[2])


def _initramfs(root, program, given):
    root.mkdir()
    shutil.copy(program, root / "program")
    (root / "input").write_bytes(given)
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True)):
        (copy := root / library.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    compiling = ["cc", "-O1", "-static", "-x", "c", "-", "-o", root / "init"]
    subprocess.run(compiling, input=_INIT, text=True, check=True)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    return subprocess.check_output(
        ["cpio", "--create", "--format=newc", "--quiet"], input=names.encode(), cwd=root
    )


def _write_disc(folder, kernel, initramfs):
    (disc := folder / "disc").mkdir()
    for file in _BOOT_LOADER:
        shutil.copy(file, disc)
    shutil.copy(kernel, disc / "kernel")
    (disc / "initrd").write_bytes(initramfs)
    (disc / "isolinux.cfg").write_text(_BOOT)
    booting = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    subprocess.run(["genisoimage", "-quiet", *booting, "-o", folder / "boot.iso", disc], check=True)


if __name__ == "__main__":
    output, status = run(*sys.argv[1:], sys.stdin.buffer.read())
    sys.stdout.buffer.write(output)
    sys.exit(f"The program ended with the wait status {status}." if status else 0)
