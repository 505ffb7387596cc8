-- Decide whether a call may be made now and to which provider, and claim it if so.
-- With `peek`, claim nothing. A notification that is held joins the waiting list of its hold.
local calls, attempt, id = key('calls', args.reference), tostring(args.attempt), args.workflow_id

local waiting_in, woken_in
for i, active in ipairs(redis.call('SMISMEMBER', key('lanes'), unpack(args.holds))) do
  local hold = args.holds[i]
  if active == 1 then
    if redis.call('ZSCORE', key('woken', hold), id) then woken_in = hold
    elseif redis.call('ZSCORE', key('waiting', hold), id) then waiting_in = hold end
  end
end

local function leave_lists()
  if waiting_in or woken_in then
    for _, hold in ipairs(args.holds) do leave_list(hold, id) end
  end
end

local function final(answer)
  leave_lists()
  return answer
end

local function held(blocks)
  leave_lists()
  for _, block in ipairs(blocks) do
    redis.call('ZADD', key('waiting', block.hold), block.score or score(args.rank, FRESH, args.started_at), id)
    redis.call('SADD', key('lanes'), block.hold)
    -- Tells the release that it wakes notifications faster than they can go.
    if block.hold == woken_in then redis.call('SET', key('crowded', block.hold), 1, 'PX', 5000) end
  end
  return { verdict = 'held', code = blocks[1].code, reason = blocks[1].reason }
end

-- Reasons not to call that concern this notification alone.

local function already_claimed()
  local claim = redis.call('HGET', calls, attempt)
  if not claim or was_left_unused(cjson.decode(claim)) then return end
  return args.peek and { verdict = 'clear' } or final({ verdict = 'claimed', claim = claim })
end

local function has_evidence()
  if redis.call('HEXISTS', calls, 'heard') == 0 then return end
  return final({ verdict = 'evidence', events = redis.call('HVALS', key('events', args.reference)) })
end

-- Only a run that was reset after its close can meet this.
local function was_cancelled()
  if redis.call('HEXISTS', calls, 'stopped') == 1 then return final({ verdict = 'cancelled' }) end
end

local function superseded()
  for _, series in ipairs(args.series) do
    local newest = hash(key('newest', series))
    if newest.workflow_id ~= id and number(newest.at) > args.started_at then
      return final({ verdict = 'superseded', by = newest.workflow_id })
    end
  end
end

local function suppressed()
  if args.suppressed then return final({ verdict = 'suppressed' }) end
end

-- A pause that is too new for this worker to know.
local function pause_in_redis(kinds)
  if redis.call('EXISTS', key('paused')) == 0 then return end
  for _, hold in ipairs(args.holds) do
    local kind, name = hold:match('^pause:(%a+):(.*)')
    if (kinds[kind] == true or (name and kinds[kind] == name)) and redis.call('SISMEMBER', key('paused'), hold) == 1 then
      return { hold = hold, code = 'paused', reason = kind .. ' ' .. name .. ' is paused' }
    end
  end
end

-- Choosing a provider.

-- Its class at this provider, and the time that orders it within that class.
local function standing_at(option)
  local failure = option.failure
  if args.is_resend then return RESEND, args.probe_after or args.started_at end
  if not failure then return FRESH, args.started_at end
  return TRIED, failure.at + math.min(failure.count, 20) * 30000 -- the often failed go last
end

local function blocked(option, hold, code, reason)
  return { hold = hold, code = code, reason = reason, score = score(args.rank, option.class, option.time) }
end

-- Sets `block` if not even a probe may go, and lists the open breakers in `open`.
local function inspect(option)
  option.failure, option.open = last_failure(option.provider), {}
  option.class, option.time = standing_at(option)
  option.block = option.pause or pause_in_redis({ provider = option.provider })
  if option.answers_ping == false then
    local name = key('gate', option.failure_hold)
    open(option.failure_hold, 'breaker', option.provider .. ' does not answer')
    local age = now - number(redis.call('HGET', name, 'opened_at'))
    redis.call('HSET', name, 'resend_at', now + clamp(1000, age / 4, 10000))
    redis.call('HDEL', name, 'woken:resend_at')
  end
  for _, hold in ipairs(option.breakers) do
    local breaker = hash(key('gate', hold))
    if number(breaker.wait_until) > now then
      option.block = option.block or blocked(option, hold, 'rate_limited', breaker.wait_reason)
    elseif breaker.open then
      breaker.hold = hold
      table.insert(option.open, breaker)
    end
  end
end

-- The release chooses among the tried, so that fresh messages go first and the tried take turns.
local function may_probe(option)
  if option.class == TRIED then return woken_in or now - option.failure.at > 60000 end
  return option.class == FRESH or option.time <= now or not args.probe_after
end

local function block_on_probe(option, urgent)
  option.clock = clock_for(option.class, urgent)
  for _, breaker in ipairs(option.open) do
    if number(breaker[option.clock]) > now or not may_probe(option) then
      return blocked(option, breaker.hold, breaker.open, breaker.reason)
    end
  end
end

-- The first that works. A fresh message may probe one ahead of it, or failover would never end.
local function choose_option()
  local working, blocks = nil, {}
  for _, option in ipairs(args.options) do
    inspect(option)
    if not working and not option.block and #option.open == 0 then working = option end
  end
  for _, option in ipairs(args.options) do
    if option == working then return option end
    if not working or option.class == FRESH then
      local block = option.block or block_on_probe(option, args.rank == CRITICAL and not working)
      if not block then return option end
      table.insert(blocks, block)
    end
  end
  return nil, blocks
end

-- A resend waits for a sign of life: another message's success, or else an answer to a ping.
local function needs_ping(option)
  if option.class ~= RESEND or option.answers_ping then return end
  local failure = option.failure
  if #option.open > 0 or (failure and not has_succeeded_since(failure.hold, failure.at)) then
    return { verdict = 'ping', provider = option.provider }
  end
end

-- Waiting for a turn at that provider.

local function others_wait_in(hold)
  return args.rank ~= CRITICAL and not woken_in and redis.call('EXISTS', key('waiting', hold)) == 1
end

local function outside_window()
  local window = args.first_call
  if window and (now < window.opens_at or now > window.closes_at) then return { verdict = 'declined' } end
end

local function lacks_slot(option)
  if option.busy and args.first_call and not args.may_wait then return { verdict = 'declined' } end
  if others_wait_in(option.slot_hold) or (option.busy and not args.may_wait) then
    local reason = 'all slots for ' .. option.provider .. ' are in use'
    return held({ { hold = option.slot_hold, code = 'busy', reason = reason } })
  end
  if option.busy then return { verdict = 'busy', provider = option.provider } end
end

local function over_rate(option)
  local rate = option.rate
  if not rate or args.rate_token_for == option.provider then return end
  local reason = 'waits for the rate limit of ' .. option.provider
  local over = blocked(option, option.breakers[1], 'rate', reason)
  if rate.queues and others_wait_in(over.hold) then return held({ over }) end
  local bucket = key('rate', option.provider, 'shared')
  local wait, next_free_at = turn_in(bucket, rate.shared_interval, rate.burst)
  if args.rank == CRITICAL and wait > 0 then
    local reserved = key('rate', option.provider, 'critical')
    local own_wait, own_next = turn_in(reserved, rate.critical_interval, 1)
    if own_wait < wait then bucket, wait, next_free_at = reserved, own_wait, own_next end
  end
  if wait > args.longest_wait then
    -- Or the release would wake one probe after another, only for the rate to hold each.
    for _, breaker in ipairs(option.open) do
      redis.call('HSET', key('gate', breaker.hold), option.clock, math.floor(now + wait))
    end
    return held({ over })
  end
  if wait > 5 and args.first_call then return { verdict = 'declined' } end
  take_turn(bucket, next_free_at)
  if wait > 5 then return { verdict = 'wait', provider = option.provider, wait = wait } end
end

-- A woken notification stays marked as woken, so that its dispatch keeps the turn.
-- The list of another provider does not count: it may not be draining at all.
local function waits_for_its_turn(option)
  if not waiting_in or woken_in then return end
  local ahead = waiting_in == option.slot_hold or waiting_in == 'pause:provider:' .. option.provider
    or waiting_in:find('^pause:source:') or waiting_in:find('^pause:batch:')
  for _, hold in ipairs(option.breakers) do ahead = ahead or waiting_in == hold end
  if ahead then
    return { verdict = 'held', code = 'draining', reason = 'waits for its turn in the backlog' }
  end
end

local function take_claim(option)
  for _, breaker in ipairs(option.open) do
    local name, clock = key('gate', breaker.hold), option.clock
    breaker['probes:' .. clock] = redis.call('HINCRBY', name, 'probes:' .. clock, 1)
    -- One probe at a time, but a login code does not wait for a probe that hangs.
    local delay = clock == 'urgent_fresh_at' and probe_delay(breaker, clock) or option.timeout + 5000
    redis.call('HSET', name, clock, now + delay)
    redis.call('HDEL', name, 'woken:' .. clock)
  end
  local claim = cjson.encode({
    open_for = args.run_id, dispatch = args.dispatch, at = now,
    provider = option.provider, account = option.account, left_out = args.left_out,
  })
  redis.call('HSET', calls, 'workflow_id', id, attempt, claim)
  if args.primary then redis.call('HSET', calls, 'primary', args.primary) end
  keep(calls, args.keep_until)
  if option.same_text then
    redis.call('ZADD', key('twins', option.same_text), 'NX', now, args.reference)
    keep(key('twins', option.same_text), args.keep_until)
  end
  if option.conversation then
    redis.call('SET', key('latest', option.conversation), args.reference)
    keep(key('latest', option.conversation), args.keep_until)
  end
  return final({ verdict = 'go', provider = option.provider, at = now, probe = option.clock })
end

local function decide()
  local refusal = already_claimed() or has_evidence() or was_cancelled() or superseded() or suppressed()
  if refusal then return refusal end
  local pause = args.pause or pause_in_redis({ source = true, batch = true })
  if pause then return held({ pause }) end
  local option, blocks = choose_option()
  if not option then return held(blocks) end
  if args.peek then return waits_for_its_turn(option) or needs_ping(option) or { verdict = 'clear' } end
  return needs_ping(option) or outside_window() or lacks_slot(option) or over_rate(option) or take_claim(option)
end

return cjson.encode(decide())
