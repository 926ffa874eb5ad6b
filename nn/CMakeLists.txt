stage_lua(nerv)
