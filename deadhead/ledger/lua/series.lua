-- Defines the functions that keep totals by rule and owner, within a limit on the number of such pairs.
--
-- A series is the table {rule, owner, limit}, which `series.series_of` makes. The first pairs that are met keep their
-- place for good, and any later owner counts as `other`. So a pair always leads to the same totals, and an amount can be
-- taken off where it was added. A total's field is its rule, its owner and its measure, with line breaks in between.

local function fields_of(series)
  local pair = series.rule .. '\n' .. series.owner
  if redis.call('SISMEMBER', '$SERIES', pair) == 0 then
    if redis.call('SCARD', '$SERIES') >= series.limit then return series.rule .. '\nother\n' end
    redis.call('SADD', '$SERIES', pair)
  end
  return pair .. '\n'
end

-- Adds to a total, and returns its new value. Unlike HINCRBY, this cannot overflow and so break its script off.
local function add_to_total(key, field, amount)
  return tonumber(redis.call('HINCRBYFLOAT', key, field, string.format('%.0f', amount)))
end

-- Changes what is upcoming in a series by the amounts, which may be negative.
local function change_upcoming(series, amounts)
  local prefix = fields_of(series)
  for measure, amount in pairs(amounts) do
    local field = prefix .. measure
    if add_to_total('$UPCOMING', field, amount) <= 0 then redis.call('HDEL', '$UPCOMING', field) end
  end
end

-- Counts objects that are gone, each with the savings that its permit has set aside. A share of those, such as one
-- workload's, is left out if another deletion has counted it. The share of a part that is still `leaving` is set aside
-- again, to be counted when that part has gone.
local function count_deletions(series, uids, leaving, now)
  local prefix = fields_of(series)
  local is_leaving = {}
  for _, uid in ipairs(leaving) do is_leaving[uid] = true end
  add_to_total('$SAVED', prefix .. 'objects', #uids)
  for _, uid in ipairs(uids) do
    local stored = redis.call('GET', '$UNCOUNTED_SAVINGS:' .. uid)
    if stored then
      redis.call('DEL', '$UNCOUNTED_SAVINGS:' .. uid)
      redis.call('ZREMRANGEBYSCORE', '$COUNTED_SAVINGS', '-inf', now - 86400)
      for share, amounts in pairs(cjson.decode(stored)) do
        if is_leaving[share] then
          redis.call('SET', '$UNCOUNTED_SAVINGS:' .. share, cjson.encode({[share] = amounts}), 'EX', 30 * 86400)
        elseif redis.call('ZADD', '$COUNTED_SAVINGS', 'NX', now, share) == 1 then
          for measure, amount in pairs(amounts) do add_to_total('$SAVED', prefix .. measure, amount) end
        end
      end
      redis.call('EXPIRE', '$COUNTED_SAVINGS', 86400)
    end
  end
end

