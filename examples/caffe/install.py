"""Installs conda-forge's packages into a folder: install.py FOLDER PACKAGE..."""

import asyncio
import os
import sys

import rattler


async def install(folder, *packages):
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads can abort a Python that shuts down the usual way
