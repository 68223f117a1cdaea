async def test_a_handle_comes_with_the_text_tools_and_limits_of_its_version(site, loop):
    await loop.set_mode("review")
    async with loop.turn() as turn:
        await loop.set_mode("work")
    then = await site.ask("query.handle.a", {"full": True, "at_version": turn.version})
    now, plain = [await site.ask("query.handle.a", {"full": full}) for full in (True, False)]
    assert (then["system"], then["tools"]) == (turn.system, [*turn.tools])
    assert then["tool_limits"]["calls"] == turn.tool_limits.calls
    assert (now["system"], now["tools"]) != (then["system"], then["tools"])
    assert plain["system"] is None
