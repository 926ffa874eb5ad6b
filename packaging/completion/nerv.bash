# Completion of nerv for bash. Where `nerv complete` lists nothing, the shell offers files.
_nerv() {
    local line=${COMP_LINE:0:COMP_POINT} words candidate
    read -a words <<<"$line" # without -r, so that an escaped space stays in its word
    [[ $line != *' ' ]] || words+=('')
    # Readline replaces only what follows the last = or : of the word, which is $2.
    local kept=${words[-1]%"$2"}
    COMPREPLY=()
    while read -r candidate _; do
        COMPREPLY+=("${candidate#"$kept"}")
    done < <("${words[0]/#\~\//$HOME/}" complete -- "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _nerv nerv
