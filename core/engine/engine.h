/* engine.h: the process that runs one model. Only it loads plugins, and only it can die of one. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

/* Serves the front that started it, as engine/protocol.h says. Returns the exit status. */
int engine_main(void);

#endif
