-- Makes a redirect to the upstream's own origin relative, so that the client stays behind the gate.
function envoy_on_response(handle)
  local location = handle:headers():get("location")
  if location and location:sub(1, #origin) == origin then
    -- A second slash would make it a link to another host.
    handle:headers():replace("location", "/" .. location:sub(#origin + 1):gsub("^[/\\]+", ""))
  end
end

function envoy_on_request(handle) end
