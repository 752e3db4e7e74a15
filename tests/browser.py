"""Headless Chromium, driven over its DevTools pipe: real keys and clicks, and no socket."""

import base64
import json
import os
import select
import shutil
import subprocess
from itertools import count

import pytest
from PIL import Image

PROGRAM = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "google-chrome-stable"))), None)
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36, "c": 67}
_KEY_CODES |= {"ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
_PATIENCE = 60
needs_pdftoppm = pytest.mark.skipif(not shutil.which("pdftoppm"), reason="Poppler's pdftoppm is not installed")


class Browser:
    def __init__(self, profile):
        # Chromium's sandbox refuses root, and Ubuntu denies other users the namespaces that it needs. Only our own
        # pages are opened, and no host name resolves.
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._ids, self._unread, self._session, self.events = count(1), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        self._process.stdin.close()  # It ends with its pipe.
        try:
            self._process.wait(_PATIENCE)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "the browser does not answer"
            more = os.read(self._process.stdout.fileno(), 2**20)
            assert more, "the browser has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        number = next(self._ids)
        command = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def open(self, path, width=1200, height=800):
        self.call("Emulation.setEmulatedMedia", media="")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._load("Page.navigate", url=path.as_uri())

    def reload(self):
        self._load("Page.reload")

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._receive())

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e` that matches."""
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def press(self, *keys, control=False):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key], "modifiers": 2 * control}
            # Only with its character does Enter press a button or open a <details>.
            self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" if key == "Enter" else "", **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)
            self.wait_until_drawn()

    def wait_until_drawn(self):
        """Wait for the next frame, before which the page handles events such as `toggle` and `scroll`."""
        self.value("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def choose(self, name, value):
        """Choose an option of the menu with this name. A headless browser draws no menu that could be clicked."""
        menu = f"document.querySelector('select[name={name}]')"
        assert self.value(f"{menu}.value = {json.dumps(value)}; {menu}.checkVisibility() && {menu}.selectedIndex >= 0")
        self.value(f"{menu}.dispatchEvent(new Event('input', {{bubbles: true}}))")

    def click(self, selector, number=0):
        place = self._middle_of(selector, number)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self.wait_until_drawn()

    def tap(self, selector, number=0):
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[self._middle_of(selector, number)])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.wait_until_drawn()

    def _middle_of(self, selector, number):
        element = f"document.querySelectorAll({json.dumps(selector)})[{number}]"
        self.value(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.value(f"{element}.getClientRects()[0].toJSON()")
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def printed_colours(self, folder):
        """The colours, as (red, green, blue), on the paper that the page prints on."""
        self.print_to(folder / "printed.pdf")
        subprocess.run(["pdftoppm", "-r", "40", folder / "printed.pdf", folder / "printed"], check=True)
        sheets = [Image.open(file) for file in folder.glob("printed-*.ppm")]
        return {colour for sheet in sheets for _, colour in sheet.getcolors(2**24)}

    def print_to(self, path):
        """Print the page as a PDF with the browser's defaults, which leave backgrounds out."""
        path.write_bytes(base64.b64decode(self.call("Page.printToPDF")["data"]))

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
