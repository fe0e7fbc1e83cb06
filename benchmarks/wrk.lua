-- Sends the requests that are its arguments in turn, and ends with a line of totals.
local requests, sent = {}, 0

function init(args)
  requests = args
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary)
  local it = summary.errors
  local errors = it.connect + it.read + it.write + it.status + it.timeout
  io.write(string.format("%d %d %d\n", summary.requests, summary.duration, errors))
end
