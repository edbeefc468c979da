"""Follows a guide as its reader would: in an empty folder, with a kubeconfig, and with nothing else set up."""

import os
import re
import shlex
import signal
import subprocess

from deadhead.base.binaries import fetch_binary, find_binary
from deadhead.base.processes import Process, free_port, wait_for
from tests.docs import CHECKOUT, write_launcher

_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Reader:
    """Takes a guide's blocks of code in their order. A test names the heading under which it expects the next one."""

    def __init__(self, guide, plane, folder, stack):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.api_port = free_port()
        self.replacements = {}
        """What stands in for each piece of the guide's text, such as seconds for days."""
        self.blocks = []
        """The heading, the language and the code of each block that has not been followed yet."""
        heading = ""
        for title, language, code in _HEADING_OR_BLOCK.findall((CHECKOUT / "docs/guides" / guide).read_text()):
            heading = title or heading
            if language:  # A block without a language shows output.
                self.blocks.append((heading, language, code))

        launcher = write_launcher(folder)
        tools = [launcher, fetch_binary("kubectl"), find_binary("redis-server")]
        self.env = {
            "PATH": os.pathsep.join([*(str(tool.parent) for tool in tools), os.environ["PATH"]]),
            "KUBECONFIG": str(plane.admin.kubeconfig),
            "KUBECACHEDIR": str(folder / "kubectl"),
            "XDG_STATE_HOME": str(folder / "state"),
            "no_proxy": "*",
        }
        self._stack = stack

    def run(self, heading):
        """Run the next block of commands, and return what it has printed."""
        return self.shell(self._next(heading))

    def shell(self, script):
        """Run commands that the guide gives in its prose, or that check its result."""
        done = subprocess.run(
            ["sh", "-ec", script],
            cwd=self.folder,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=200,
        )
        output = done.stdout + done.stderr
        print(f"$ {script}{output}")
        assert done.returncode == 0, output
        return output

    def wait_for(self, command, text):
        """Repeat a command until its output has the text."""
        wait_for(lambda: text in self.shell(f"{command} || true\n"), f"`{command}` to show {text}", 90, interval=0.5)

    def save(self, heading):
        """Save the next block under the name in its first line."""
        code = self._next(heading)
        file = self.folder / code.splitlines()[0].removeprefix("# ")
        file.parent.mkdir(exist_ok=True)
        file.write_text(code)

    def edit_policy(self, old, new):
        policy = self.folder / "deadhead.yaml"
        assert old in policy.read_text()
        policy.write_text(policy.read_text().replace(old, new, 1))

    def enforce(self):
        self.edit_policy("# deadhead.yaml\n", "mode: enforce\n")

    def up(self, heading=None):
        """Run `deadhead up` on free ports, as the last command of the next block or by itself. Return its process."""
        script = self._next(heading) if heading else "deadhead up\n"
        *earlier_commands, up_command = script.splitlines()
        self.shell("".join(f"{command}\n" for command in earlier_commands))
        ports = f"--api-port {self.api_port} --flower-port {free_port()}"
        command = ["sh", "-c", f"cd {shlex.quote(str(self.folder))} && exec env {up_command} {ports}"]
        process = self._stack.enter_context(Process("up", command, self.folder.parent / "up.log", self.env))
        process.wait_until(lambda: all(word in process.output() for word in ("worker ready", "api ready", "synced")))
        return process

    def _next(self, expected_heading):
        heading, _language, code = self.blocks.pop(0)
        assert heading.startswith(expected_heading), f"the next block is under {heading}"
        for old, new in self.replacements.items():
            code = code.replace(old, new)
        return code


def press_ctrl_c(process):
    process.send(signal.SIGINT)
    wait_for(lambda: process.exit_status is not None, "the process to exit", 90)
