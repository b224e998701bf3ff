// Defines the note that holds the distance to each section of the payload; see payload.c. The
// distances are unknown to the C compiler, which is why it is written in assembly.

#ifndef INGOT_RUNTIME_CORE_NOTE_H
#define INGOT_RUNTIME_CORE_NOTE_H

#ifdef INGOT_STATIC
// The program's linker works them out. It puts .lrodata last, so code never has to reach across it.
#define INGOT_NOTE_SECTION ".rodata.ingot, \"a\", @progbits"
#define INGOT_DISTANCE(name)                                                                       \
  ".pushsection .lrodata.ingot." name ", \"a\", @progbits\n"                                       \
  ".Lingot_" name ": .byte 0\n"                                                                    \
  ".popsection\n"                                                                                  \
  ".quad .Lingot_" name " - ingot_note\n"
#else
// lib/Link/SharedLibrary.cpp fills them in, and takes the note's program header for the payload.
#define INGOT_NOTE_SECTION ".note.ingot, \"a\", @note"
#define INGOT_DISTANCE(name) ".quad 0\n"
#endif

// clang-format off
__asm__(".pushsection " INGOT_NOTE_SECTION "\n"
        ".balign 4\n"
        ".hidden ingot_note\n"
        ".globl ingot_note\n"
        "ingot_note: .long 6, 40, 1\n"
        ".asciz \"ingot\"\n"
        ".balign 4\n"
        INGOT_DISTANCE("metadata")
        INGOT_DISTANCE("kernels")
        INGOT_DISTANCE("state")
        INGOT_DISTANCE("weights")
        INGOT_DISTANCE("end")
        ".popsection");
// clang-format on

#endif // INGOT_RUNTIME_CORE_NOTE_H
