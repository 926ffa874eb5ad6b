file(GLOB sources CONFIGURE_DEPENDS *.c)
pkg_check_modules(JSON REQUIRED IMPORTED_TARGET json-c>=0.15)
add_library(core MODULE ${sources})
set_target_properties(core PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
# Lua's functions come from the program that loads a module, if it has them. One that embeds us does not.
target_link_libraries(core PRIVATE nerv PkgConfig::LUAJIT PkgConfig::JSON m resolv)
# json-c loads with the core, and so keeps to the program's malloc where capi/runtime.c binds this module deeply.
target_link_libraries(nerv PRIVATE -Wl,--push-state,--no-as-needed ${JSON_LINK_LIBRARIES} -Wl,--pop-state)
# What a finalizer makes while its state closes is finalized after Lua has unloaded its modules.
target_link_options(core PRIVATE LINKER:-z,nodelete)
ship_module(core)
stage_lua(nerv)

if(NERV_SENTENCEPIECE)
  pkg_check_modules(SENTENCEPIECE IMPORTED_TARGET sentencepiece)
endif()
if(NERV_SENTENCEPIECE AND SENTENCEPIECE_FOUND)
  enable_language(CXX)
  add_library(subwords MODULE sentencepiece.cc)
  set_target_properties(subwords PROPERTIES PREFIX "" OUTPUT_NAME sentencepiece CXX_STANDARD 17)
  target_compile_options(subwords PRIVATE -Wall -Wextra $<$<BOOL:${NERV_WERROR}>:-Werror>)
  # The library keeps tables that it never frees.
  target_link_options(subwords PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
  target_link_libraries(subwords PRIVATE PkgConfig::SENTENCEPIECE PkgConfig::LUAJIT)
  ship_module(subwords)
else()
  message(STATUS "Building without SentencePiece (subword tokens need libsentencepiece-dev)")
endif()
