# CPack runs this between installing into its own folder and packing that.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)
set(modules ${usr}/lib/lua/5.1/nerv)
set(doc ${usr}/share/doc/nerv)

function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Debian's LuaJIT and zsh search other folders than those of a plain prefix.
file(MAKE_DIRECTORY ${usr}/lib/${CPACK_NERV_MULTIARCH}/lua/5.1 ${doc} ${usr}/share/lintian/overrides)
file(CREATE_LINK ../../../lua/5.1/nerv ${usr}/lib/${CPACK_NERV_MULTIARCH}/lua/5.1/nerv SYMBOLIC)
file(RENAME ${usr}/share/zsh/site-functions ${usr}/share/zsh/vendor-completions)

foreach(name README.md docs examples)
  file(CREATE_LINK ../../nerv/${name} ${doc}/${name} SYMBOLIC)
endforeach()
file(COPY_FILE ${usr}/share/nerv/LICENSE ${doc}/copyright)
string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${doc}/changelog "nerv (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium\n\n"
  "  * /usr/share/nerv/CHANGELOG.md lists what this version changes.\n\n -- ${CPACK_PACKAGE_CONTACT}  ${date}\n")
run(gzip -9n ${doc}/changelog ${usr}/share/man/man1/nerv.1)
file(COPY_FILE ${CMAKE_CURRENT_LIST_DIR}/lintian-overrides ${usr}/share/lintian/overrides/nerv)
run(chmod -R u=rwX,go=rX ${usr})

# Libraries are hard dependencies unless only an optional plug-in needs them. No Debian package need provide CUDA's, so
# the CUDA plug-in is left out here; deb.cmake names those.
file(GLOB hard ${usr}/bin/* ${usr}/lib/libnerv.so.*.* ${modules}/core.so ${modules}/libnerv-core.so
  ${modules}/libnerv-blas.so)
file(GLOB recommended ${modules}/sentencepiece.so)
file(GLOB suggested ${modules}/libnerv-mpi.so)
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
file(MAKE_DIRECTORY ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN) # marks the package's root, for $ORIGIN
execute_process(COMMAND dpkg-shlibdeps -O -dDepends ${hard} -dRecommends ${recommended} -dSuggests ${suggested}
  WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE found ERROR_VARIABLE complaints RESULT_VARIABLE status)
if(NOT status EQUAL 0) # otherwise it only remarks that our private library has no version
  message(FATAL_ERROR "dpkg-shlibdeps, of the package dpkg-dev, failed (${status}): ${complaints}")
endif()
file(REMOVE_RECURSE ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
foreach(field Depends Recommends Suggests)
  if(found MATCHES "shlibs:${field}=([^\n]+)")
    string(TOUPPER CPACK_DEBIAN_PACKAGE_${field} variable)
    string(JOIN ", " ${variable} ${CMAKE_MATCH_1} ${${variable}})
  endif()
endforeach()
