#!/bin/sh
# Two pipelines; `yes` ends by SIGPIPE.
printf 'a\nb\n' | sort -r | cat
yes | head -n 1
exit 3
