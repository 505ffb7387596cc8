-- Give the key to the first run that asks, and tell any later run who has it.
local name = key('key', args.workflow_id)
local first = hash(name)
if args.resend_of and args.may_take then
  stop_for_good(args.resend_of, args.keep_until)
  local unsent = { rejected = true, expired = true, cancelled = true }
  local is_replaced = (string.gsub(first.run_id or '', '%-', '')) == args.resend_of or unsent[first.state or '']
  if first.run_id ~= args.run_id and is_replaced then
    redis.call('DEL', name)
    first = {}
  end
end
for _, known in ipairs({ args.remembered or {}, first }) do
  if known.run_id and known.run_id ~= args.run_id then return cjson.encode({ first = known }) end
end
if not args.may_take then return '{}' end
redis.call('HSET', name, 'run_id', args.run_id, 'fingerprint', args.fingerprint)
keep(name, args.keep_until)
-- If Redis is in this same epoch later, it has lost nothing that this run wrote. See `RedisServer`.
local epoch = redis.call('GET', key('intact'))
local answer = { again = (first.run_id or args.remembered) ~= nil }
if epoch and not (answer.again or args.after_lost_task) then redis.call('HSET', name, 'epoch', epoch) end

-- Names that hold a keyed hash come in one spelling for each encryption key. The first is written.
if args.cap then
  local recent = key('recent', args.cap.subjects[1])
  for i = 2, #args.cap.subjects do
    local other = key('recent', args.cap.subjects[i])
    if redis.call('EXISTS', other) == 1 then redis.call('ZUNIONSTORE', recent, 2, recent, other, 'AGGREGATE', 'MIN') end
  end
  redis.call('ZREMRANGEBYSCORE', recent, '-inf', now - args.cap.per_ms)
  redis.call('ZADD', recent, 'NX', now, args.run_id)
  redis.call('PEXPIRE', recent, args.cap.per_ms)
  answer.capped = redis.call('ZRANK', recent, args.run_id) >= args.cap.count
end

if args.series[1] and not answer.capped then
  local newest = { at = 0 }
  for _, series in ipairs(args.series) do
    local found = hash(key('newest', series))
    if tonumber(found.at or 0) > tonumber(newest.at) then newest = found end
  end
  if newest.workflow_id ~= args.workflow_id and tonumber(newest.at) <= args.started_at then
    redis.call('HSET', key('newest', args.series[1]), 'workflow_id', args.workflow_id, 'at', args.started_at)
    keep(key('newest', args.series[1]), args.keep_until)
    answer.older = newest.workflow_id
  end
end
return cjson.encode(answer)
