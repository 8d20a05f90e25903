# 300 children that each start a small program.
STEPS := $(addprefix step-,$(shell seq 300))

all: $(STEPS)

step-%:
	@basename $@
