/* The layouts of the versions of CPython that the hooks know. */
#ifndef DP_PYTHON_LAYOUTS_H
#define DP_PYTHON_LAYOUTS_H

#include <stdint.h>

/* Where one version of CPython keeps what is read, in bytes from the start of each structure. */
struct dp_python_layout {
  /* In a thread's state: its frame, or 0 if that is in its C frame; its C frame, or 0. In the C frame: the frame. */
  uint16_t thread_frame, thread_c_frame, c_frame_frame;
  /* In a frame. It has no `owner` before entry frames came in. */
  uint16_t previous, code, instruction, locals, owner;
  /* In a code object. `code_size` is where its instructions start, if they lie in it. */
  uint16_t file, name, first_line, line_table, code_size;
  /* Where the characters of a compact string start: if it is ASCII, and if not. */
  uint16_t ascii, compact;
};

#define DP_OLDEST_PYTHON 9

/* An offset with pointers of 64 bits, and of 32. */
#define AT(wide, narrow) (sizeof(void *) == 8 ? wide : narrow)
#define CODE_BEFORE_11 AT(104, 64), AT(112, 68), AT(40, 32), AT(120, 72), AT(176, 104)
#define CODE(first_line, size) AT(112, 80), AT(120, 84), first_line, AT(136, 92), size
#define STRINGS_BEFORE_12 AT(48, 24), AT(72, 36)
#define STRINGS AT(40, 20), AT(56, 28)

/* From 3.9 on. tests/python/test_layouts.py holds these against each version's headers. */
static const struct dp_python_layout dp_python_layouts[] = {
    {AT(24, 12), 0, 0, AT(24, 12), AT(32, 16), AT(104, 52), AT(360, 308), 0, CODE_BEFORE_11, STRINGS_BEFORE_12},
    {AT(24, 12), AT(48, 32), 0, AT(24, 12), AT(32, 16), AT(96, 52), AT(352, 308), 0, CODE_BEFORE_11, STRINGS_BEFORE_12},
    {0, AT(56, 40), AT(8, 4), AT(48, 24), AT(32, 16), AT(56, 28), AT(72, 40), 0, CODE(AT(72, 48), AT(184, 116)),
     STRINGS_BEFORE_12},
    {0, AT(56, 40), 0, AT(8, 4), 0, AT(56, 28), AT(72, 40), AT(70, 38), CODE(AT(68, 44), AT(192, 124)), STRINGS},
    {AT(72, 52), 0, 0, AT(8, 4), 0, AT(56, 28), AT(72, 40), AT(70, 38), CODE(AT(68, 44), AT(200, 124)), STRINGS},
    {AT(72, 52), 0, 0, AT(8, 4), 0, AT(56, 28), AT(80, 40), AT(74, 38), CODE(AT(68, 44), AT(208, 128)), STRINGS},
};

#undef AT
#undef CODE_BEFORE_11
#undef CODE
#undef STRINGS_BEFORE_12
#undef STRINGS

#endif
