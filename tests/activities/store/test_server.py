async def test_the_checks_that_workers_repeat_read_only_part_of_info(store, redis):
    async def bytes_sent_for(check):
        await redis.config_resetstat()
        await check()
        return (await redis.info("stats"))["total_net_output_bytes"]

    server = store.server
    await server.mark_intact()
    assert (await server.is_intact(), await server.unsafe_setting()) == (True, None)
    whole = await bytes_sent_for(server.info)
    for check in (server.is_intact, server.unsafe_setting):
        assert await bytes_sent_for(check) < whole / 2
