# Completion of nerv for fish. Where `nerv complete` lists nothing, the shell offers files.
function __nerv_candidates
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l word (commandline --current-token --cut-at-cursor)
    set -l executable (string replace --regex '^~/' $HOME/ -- $words[1])
    $executable complete -- $words[2..] "$word" 2>/dev/null
end
complete --command nerv --condition '__nerv_candidates | string length --quiet' --no-files \
    --arguments '(__nerv_candidates)'
