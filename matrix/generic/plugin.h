/* Plug-ins other than those of devices and ranks. */
#ifndef NERV_PLUGIN_H
#define NERV_PLUGIN_H

/* A symbol of the plug-in in that file beside this library; or NULL, and dlerror says why. */
void *nerv_plugin_symbol(const char *file, const char *symbol);

#endif
