-- Deletes stored manifests, unless something still needs them. It needs manifests.lua.
--
-- ARGV: their digest.

release_manifests(ARGV[1])
