# Three jobs that can run at once, and one that needs them all.
all: a b c
	cat $^
a b c:
	echo $@ > $@
