# Writes OUTPUT, a C file that defines SYMBOL as the names and texts of FILES.
set(texts "")
set(rows "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  string(MAKE_C_IDENTIFIER ${name} symbol)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND texts "static const unsigned char ${symbol}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)${symbol}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"base/file.h\"\n${texts}"
  "const sw_source_file ${SYMBOL}[] = {\n${rows}    {0},\n};\n")
