-- Defines the functions of the object records' index, which is one long sorted list of short entries.
--
-- Redis needs over 100 bytes for each member of a large sorted set, but packs a set of up to 128 members tightly. So
-- the list is cut into pages of that size. `$INDEX_PAGES` has the first entry of each page, which is also the page's
-- name. The page with the empty name comes before all others.

local PAGE_SIZE = 128

local function page_for(entry)
  return redis.call('ZREVRANGEBYLEX', '$INDEX_PAGES', '[' .. entry, '-', 'LIMIT', 0, 1)[1] or ''
end

local function add_entry(entry)
  local page = '$INDEX_PAGE:' .. page_for(entry)
  redis.call('ZADD', page, 0, entry)
  if redis.call('ZCARD', page) < PAGE_SIZE then return end
  local upper_half = redis.call('ZRANGE', page, PAGE_SIZE / 2, -1)
  local members = {}
  for at, moved in ipairs(upper_half) do
    members[2 * at - 1], members[2 * at] = 0, moved
  end
  redis.call('ZADD', '$INDEX_PAGE:' .. upper_half[1], unpack(members))
  redis.call('ZADD', '$INDEX_PAGES', 0, upper_half[1])
  redis.call('ZREMRANGEBYRANK', page, PAGE_SIZE / 2, -1)
end

local function remove_entry(entry)
  local name = page_for(entry)
  redis.call('ZREM', '$INDEX_PAGE:' .. name, entry)
  if redis.call('EXISTS', '$INDEX_PAGE:' .. name) == 0 then redis.call('ZREM', '$INDEX_PAGES', name) end
end

-- Returns at most `limit` entries, from `first` up to but not including `last`.
local function entries_between(first, last, limit)
  local found, name = {}, page_for(first)
  while name and #found < limit do
    local page = '$INDEX_PAGE:' .. name
    for _, entry in ipairs(redis.call('ZRANGEBYLEX', page, '[' .. first, '(' .. last, 'LIMIT', 0, limit - #found)) do
      found[#found + 1] = entry
    end
    name = redis.call('ZRANGEBYLEX', '$INDEX_PAGES', '(' .. name, '(' .. last, 'LIMIT', 0, 1)[1]
  end
  return found
end
