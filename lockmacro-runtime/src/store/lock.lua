-- Applies the request on line i of ARGV[1] to the lock KEYS[i], for each i.
--
-- A lock is one string: "lockmacro/1", then " token,mode,standing,expiry" for each entry, holders
-- first. The key expires with its last entry. Any other string belongs to a foreign client.
--   token     host:pid:locker:claim
--   mode      r (read), w (write), or a number of permits
--   standing  q (queued), h (holding), k (kept after its call ended, and no longer renewed)
--   expiry    Unix time in milliseconds, or 0 for the key's own expiry, as a plain SET writes it
--
-- A request is "verb lease place value", with times in milliseconds, and the value that the key
-- has if its sender alone holds it. That value by itself is a plain leave. The reply lists
-- (i, outcome, detail), except for a leave, keep or force that went well, or a lone holder's
-- renewal. In place of an empty list it is 0, which costs the server less.

-- Lone holders, the usual case, need no parsing. If they all leave, one comparison shows it.
local values, lines = redis.call('MGET', unpack(KEYS)), ARGV[1]
local first_leaves = string.sub(lines, 1, 4) == 'lock'
if first_leaves and select(2, pcall(table.concat, values, '\n')) == lines then
  redis.call('DEL', unpack(KEYS))
  return 0
end
local released, rest, line_end = {}, {}, 0
for i = 1, #KEYS do
  local line_start = line_end + 1
  line_end = string.find(lines, '\n', line_start, true) or 0
  local request = string.sub(lines, line_start, line_end - 1)
  if values[i] == request then
    released[#released + 1] = KEYS[i]
  else
    local verb, lease, value = string.match(request, '^(%a+) (%d+) 0 (.*)')
    local is_done = value == values[i] and (
      verb == 'renew' and redis.pcall('PEXPIRE', KEYS[i], lease, 'GT') == 1
      or verb == 'keep' and redis.pcall('SET', KEYS[i], string.sub(value, 1, -4) .. 'k,0', 'PX', lease).ok
    )
    if not is_done then rest[#rest + 1] = { i, request } end
  end
end
if released[1] then redis.call('DEL', unpack(released)) end
if not rest[1] then return 0 end

local FORMAT = 'lockmacro/1'

-- Lua's own conversion keeps only 14 digits.
local function digits(number) return string.format('%.0f', number) end

local function token_of(entry) return string.match(entry.text, '[^ ,]+') end

-- An entry keeps its text, so that those that do not change cost little.
local function update(entry, standing, expiry)
  entry.text = ' ' .. token_of(entry) .. ',' .. entry.mode .. ',' .. standing .. ',' .. digits(expiry)
  entry.standing, entry.expiry = standing, expiry
end

-- Returns the live entries, the place of `token` among them, and the time in two units.
local function read(key, value, token)
  local left = string.sub(value, -2) == ',0' and redis.call('PTTL', key)
  -- Read last, so that no expiry comes out short.
  local time = redis.call('TIME')
  local clock = time[1] * 1000000 + time[2]
  local list, now, own = {}, math.floor(clock / 1000)
  local own_at = string.find(value, ' ' .. token .. ',', 1, true)
  for at, text, mode, standing, written in string.gmatch(value, '()( [^,]+,(%w+),(%a),(%d+))') do
    local entry = { text = text, mode = mode, standing = standing, expiry = written + 0 }
    if left then update(entry, standing, now + left) end
    if entry.expiry > now then
      list[#list + 1] = entry
      if at == own_at then own = #list end
    end
  end
  return list, own, now, clock
end

local function write(key, old, list, must_write)
  if not list[1] then return old and redis.call('DEL', key) end
  local parts, last = { FORMAT }, 0
  for i = 1, #list do
    parts[i + 1] = list[i].text
    if list[i].expiry > last then last = list[i].expiry end
  end
  if not list[2] and list[1].standing == 'h' then parts[2] = string.match(parts[2], '.*,') .. '0' end
  local new, expiry = table.concat(parts), digits(last)
  if not old then return redis.call('SET', key, new, 'NX', 'PXAT', expiry) end
  -- A server that is out of memory allows PEXPIREAT, and lets a script go on once it has written.
  if must_write or new ~= old then redis.call('PEXPIREAT', key, expiry) end
  if new ~= old then redis.call('SET', key, new, 'PXAT', expiry) end
end

-- How many entries at the head of the list hold the key: readers mix only with readers, and the
-- smallest limit that anyone asked for counts.
local function admitted(list)
  local limit, all_read = math.huge, list[1] and list[1].mode == 'r'
  for i = 1, #list do
    local reads = list[i].mode == 'r'
    if not reads then limit = math.min(limit, tonumber(list[i].mode) or 1) end
    if i > limit or reads ~= all_read then return i - 1 end
  end
  return #list
end

local function apply(key, request)
  local verb, lease, place = string.match(request, '^(%a+) (%d+) (%d+)')
  local token, mode = string.match(request, '/1 ([^,]+),(%w+)')
  verb = verb or 'leave'

  local old = redis.call('GET', key)
  if old and string.sub(old, 1, #FORMAT + 1) ~= FORMAT .. ' ' then
    if verb == 'inspect' then return 'foreign', old end
    if verb == 'force' then redis.call('DEL', key) end
    return verb == 'take' and 'busy' or verb == 'renew' and 'gone' or nil
  end

  local list, own, now, clock = read(key, old or '', token)
  local news, outcome, detail = {}
  if verb == 'inspect' then
    detail = { admitted(list), {} }
    for i, entry in ipairs(list) do detail[2][i] = { token_of(entry), entry.mode, entry.expiry - now } end
    return 'status', detail
  elseif verb == 'force' then
    if not list[1] then return 'gone' end
    for i = 1, admitted(list) do news[i] = { table.remove(list, 1), 0 } end
  elseif verb == 'take' then
    own = own or #list + 1
    list[own] = list[own] or { text = token, mode = mode, standing = 'q', expiry = 0 }
  elseif not own or verb == 'renew' and list[own].standing == 'k' then
    return verb == 'renew' and 'gone' or nil
  elseif verb == 'leave' then
    table.remove(list, own)
  elseif verb == 'keep' then
    update(list[own], 'k', now + lease)
    -- Nobody will be there to admit the next in line, who must learn when to come back.
    local first = list[admitted(list) + 1]
    news[1] = first and { first, 0 }
  end

  local holders = admitted(list)
  if verb == 'take' or verb == 'renew' then
    local entry = list[own]
    if own <= holders then
      outcome, detail = 'granted', clock
      update(entry, 'h', math.max(entry.expiry, now + lease))
    elseif place == '0' then
      outcome = 'busy'
      table.remove(list, own)
    else
      outcome, detail = 'queued', math.huge
      update(entry, 'q', math.max(entry.expiry, now + place))
      for i = 1, own - 1 do detail = math.min(detail, list[i].expiry - now) end
    end
  end
  for i = 1, holders do
    if list[i].standing == 'q' then
      update(list[i], 'h', list[i].expiry)
      news[#news + 1] = { list[i], clock }
    end
  end

  -- WAIT covers only real writes, so a grant always makes one.
  write(key, old, list, outcome == 'granted' or verb == 'keep')
  for _, item in ipairs(news) do
    local locker, claim = string.match(token_of(item[1]), '^(.*):(.*)$')
    -- Channels may be denied. Waiters then find out by asking.
    if locker then redis.pcall('PUBLISH', 'lockmacro:' .. locker, claim .. ' ' .. digits(item[2])) end
  end
  return outcome, detail
end

local replies = {}
for _, item in ipairs(rest) do
  local i, request = unpack(item)
  -- One key's error must not undo the answers for the others.
  local ok, outcome, detail = pcall(apply, KEYS[i], request)
  if not ok then outcome, detail = 'error', type(outcome) == 'table' and outcome.err or outcome end
  if outcome then replies[#replies + 1] = { i, outcome, detail or 0 } end
end
return replies[1] and replies or 0
