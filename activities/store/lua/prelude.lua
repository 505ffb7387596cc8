-- Put ahead of every script. `args` holds its arguments; times are in milliseconds.
local args = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function key(...)
  return ARGV[1] .. table.concat({ ... }, ':')
end

local function keep(name, until_time)
  -- Never in the past: a worker may come to a notification days late.
  local ttl = math.max(until_time - now, 48 * 3600 * 1000)
  if redis.call('PTTL', name) < ttl then redis.call('PEXPIRE', name, ttl) end
end

local function hash(name)
  local flat, fields = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

-- No run with this reference calls again, even after a reset.
local function stop_for_good(reference, until_time)
  redis.call('HSET', key('calls', reference), 'workflow_id', args.workflow_id, 'stopped', 1)
  keep(key('calls', reference), until_time)
end

local function leave_list(hold, workflow_id)
  redis.call('ZREM', key('waiting', hold), workflow_id)
  redis.call('ZREM', key('woken', hold), workflow_id)
end

-- Calls are spaced evenly. A bucket holds the time at which its next turn is free.
local function turn_in(bucket, interval, burst)
  local free_at = math.max(tonumber(redis.call('GET', bucket)) or 0, now)
  return math.max(free_at - now - (burst - 1) * interval, 0), free_at + interval
end

local function take_turn(bucket, next_free_at)
  redis.call('SET', bucket, string.format('%.3f', next_free_at),
    'PX', math.ceil(next_free_at - now) + 1000)
end

-- A run dispatches the same attempt again only once it knows that no call was made.
local function was_left_unused(claim)
  return claim.open_for == args.run_id and (claim.dispatch or 0) < args.dispatch
end
