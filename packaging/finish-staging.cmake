# CPack runs this on the staged files, to add what each distribution's policy asks for.
set(root ${CPACK_TEMPORARY_DIRECTORY})
set(documents ${root}/usr/share/doc/sonde)

function(compress file)
  execute_process(COMMAND gzip -9n ${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(CPACK_GENERATOR STREQUAL DEB)
  configure_file(${CPACK_SONDE_SOURCE_DIR}/LICENSE ${documents}/copyright COPYONLY NO_SOURCE_PERMISSIONS)
  string(TIMESTAMP now "%a, %d %b %Y %H:%M:%S +0000" UTC)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/debian/changelog.in ${documents}/changelog @ONLY)
  compress(${documents}/changelog)
  compress(${root}/usr/share/man/man8/sonde.8)
  # Debian 12's tools look for units only in /lib.
  file(RENAME ${root}/usr/lib ${root}/lib)
elseif(CPACK_GENERATOR STREQUAL RPM)
  file(COPY ${CPACK_SONDE_SOURCE_DIR}/LICENSE DESTINATION ${root}/usr/share/licenses/sonde)
  compress(${root}/usr/share/man/man8/sonde.8)
endif()

# What was made here has the builder's umask, which may be strict.
execute_process(COMMAND chmod -R u=rwX,go=rX ${root} COMMAND_ERROR_IS_FATAL ANY)
