-- Stand in for a device: pass on each scan or photograph that is uploaded.
function OnStoredInstance(instance, tags, metadata, origin)
  if tags["Modality"] == "OPT" or tags["Modality"] == "OP" then
    SendToModality(instance, "octopacs")
  end
end
