# The same program as CMakeLists.txt makes, from two static libraries.

INGOT ?= ingot
MODELS = encoder classifier

classify: main.c $(MODELS:%=lib%.a)
	$(CC) $(CFLAGS) $^ -lm -ldl -pthread -o $@

# One run makes the library, its header, and a list of the files that it read.
lib%.a %.h: %.pt2
	$(INGOT) compile $< -o lib$*.a --target cpu --depfile $*.d

-include $(MODELS:=.d)
