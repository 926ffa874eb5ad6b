stage_lua(htk_io)
