"""Drives `fanwave mcp` with the reference client, in the working folder."""

import asyncio
import json
import os
import pathlib
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    home = os.environ["FANWAVE_HOME"]
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env={"FANWAVE_HOME": home, "HOME": home})
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()

        async def call(tool, fails=False, **arguments):
            result = (await session.call_tool(tool, arguments)).model_dump(by_alias=True)
            assert bool(result["isError"]) == fails, result
            return result["content"][0]["text"]

        names = {tool.name for tool in (await session.list_tools()).tools}
        reading = {"guide", "workers", "plan", "forecast", "status", "items", "logs", "diff", "why"}
        assert names == reading | {"run", "answer", "retry", "fetch", "cancel"}, names
        assert '"reviews"' in await call("guide")

        pathlib.Path("in.txt").write_text("b\na\n")
        unit = {"id": "sort", "inputs": ["in.txt"], "outputs": ["out.txt"], "run": "echo sorting; sort in.txt > out.txt"}
        assert "did you mean" in await call("plan", fails=True, map={"units": [{**unit, "retires": 1}]})
        assert "1 unit in 1 wave" in await call("plan", map={"units": [unit]})
        assert "Finish" in await call("forecast", map={"units": [unit]})
        run = json.loads(await call("run", map={"units": [unit]}))["run"]
        assert json.loads(await call("status", run=run, wait_seconds=60))["state"] == "completed"
        assert await call("logs", run=run, unit="sort") == "sorting\n"
        assert list(json.loads(await call("fetch", run=run, out="got"))["contents"].values()) == ["a\nb\n"]

        assert "no writer" in await call("diff", fails=True, run=run, unit="sort")
        assert "has already ended" in await call("answer", fails=True, run=run, unit="sort", text="-yes")

        run = json.loads(await call("run", map={"units": [{"id": "many", "item_count": 40, "run": "seq 1000"}]}))["run"]
        await call("status", run=run, wait_seconds=60)
        run = json.loads(await call("retry", run=run))["run"]
        assert json.loads(await call("status", run=run, wait_seconds=60))["state"] == "completed"
        page = json.loads(await call("items", run=run, unit="many"))
        assert page["total"] == 40 and 0 < page["next_skip"] < 40, page["next_skip"]
        assert json.loads(await call("items", run=run, unit="many", skip=39))["items"][0]["index"] == 39

        ship = {"units": [{"id": "ship", "irreversible": True, "run": f"touch {os.getcwd()}/shipped"}]}
        await call("run", fails=True, file="--approve=ship")
        run = json.loads(await call("run", map=ship, agent=None))["run"]
        assert json.loads(await call("status", run=run, wait_seconds=1))["state"] == "in-progress"
        assert "approval" in await call("why", run=run, unit="ship")
        assert "cancelled" in await call("cancel", run=run)
        assert not os.path.exists("shipped")
    print("all good")


asyncio.run(main())
