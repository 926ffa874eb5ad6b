pkg_check_modules(SPEECH_LIBRARIES REQUIRED IMPORTED_TARGET sndfile soxr zlib)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(nerv PRIVATE ${sources})
target_link_libraries(nerv PRIVATE PkgConfig::SPEECH_LIBRARIES Threads::Threads)
