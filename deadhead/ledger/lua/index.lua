-- Defines the functions of the object records' index, which is one long sorted list of short entries.
--
-- Redis needs over 100 bytes for each member of a large sorted set, but packs a set of up to 128 members tightly. So
-- the list is cut into pages of that size, and a page that fills up is split in two. A page is named after the entry
-- that was its first when it was made, and `$INDEX_PAGES` has those names. The page with the empty name comes before
-- all others.
--
-- Every score is 0, so Redis sorts by the members' text. In a range, `[` includes the bound and `(` excludes it.

local PAGE_SIZE = 128

local function page_key(name) return '$INDEX_PAGE:' .. name end

-- Returns the name of the page on which an entry belongs: the last name that does not sort after the entry.
local function page_name_for(entry)
  return redis.call('ZREVRANGEBYLEX', '$INDEX_PAGES', '[' .. entry, '-', 'LIMIT', 0, 1)[1] or ''
end

-- Moves the upper half of a full page to a new page.
local function split_page(page)
  local upper_half = redis.call('ZRANGE', page, PAGE_SIZE / 2, -1)
  local scores_and_entries = {}
  for _, entry in ipairs(upper_half) do
    table.insert(scores_and_entries, 0)
    table.insert(scores_and_entries, entry)
  end
  local new_name = upper_half[1]
  redis.call('ZADD', page_key(new_name), unpack(scores_and_entries))
  redis.call('ZADD', '$INDEX_PAGES', 0, new_name)
  redis.call('ZREMRANGEBYRANK', page, PAGE_SIZE / 2, -1)
end

local function add_entry(entry)
  local page = page_key(page_name_for(entry))
  redis.call('ZADD', page, 0, entry)
  if redis.call('ZCARD', page) >= PAGE_SIZE then split_page(page) end
end

local function remove_entry(entry)
  local name = page_name_for(entry)
  redis.call('ZREM', page_key(name), entry)
  if redis.call('EXISTS', page_key(name)) == 0 then redis.call('ZREM', '$INDEX_PAGES', name) end
end

-- Returns at most `limit` entries, from `first` up to but not including `last`.
local function entries_between(first, last, limit)
  local found = {}
  local name = page_name_for(first)
  while name and #found < limit do
    local entries = redis.call('ZRANGEBYLEX', page_key(name), '[' .. first, '(' .. last, 'LIMIT', 0, limit - #found)
    for _, entry in ipairs(entries) do found[#found + 1] = entry end
    -- Go on to the next page, if one starts before `last`.
    name = redis.call('ZRANGEBYLEX', '$INDEX_PAGES', '(' .. name, '(' .. last, 'LIMIT', 0, 1)[1]
  end
  return found
end
