-- Keep the key past the close, even if Redis lost it meanwhile, and report calls that the run
-- does not know of.
local calls = hash(key('calls', args.reference))
local unseen, number = {}, args.calls_seen + 1
while calls[tostring(number)] do
  table.insert(unseen, calls[tostring(number)])
  number = number + 1
end

local name = key('key', args.workflow_id)
if (redis.call('HGET', name, 'run_id') or args.run_id) == args.run_id then
  redis.call('HSET', name, 'run_id', args.run_id, 'state', args.state)
  redis.call('HSETNX', name, 'fingerprint', args.fingerprint)
  redis.call('PEXPIRE', name, args.keep_for)
end

if args.state == 'cancelled' then stop_for_good(args.reference, args.deadline) end
for _, hold in ipairs(redis.call('SMEMBERS', key('lanes'))) do leave_list(hold, args.workflow_id) end
return cjson.encode(unseen)
