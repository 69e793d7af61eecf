-- Act as a device: forward each uploaded scan or photograph to octopacs.
function OnStoredInstance(instance, tags, metadata, origin)
  if tags["Modality"] == "OPT" or tags["Modality"] == "OP" then
    SendToModality(instance, "octopacs")
  end
end
