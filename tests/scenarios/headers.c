// Builds that include the client's own files, which the server cannot see.
#include "program.h"

#include <sys/stat.h>

#define STRING "#define S(x) #x\n#define T(x) S(x)\n"

// Also makes the file's folders.
static void save_text(const char* path, const char* text) {
  char folder[1024];
  for (const char* slash = path; (slash = strchr(slash + 1, '/'));) {
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, 0700);
  }
  save(path, text, strlen(text));
}

// `format` with the current folder for each %1$s.
static char* with_current_folder(const char* format) {
  char *text, folder[1024];
  REQUIRE(getcwd(folder, sizeof folder) && (text = strdup(format)));
  // A backslash would be an escape in a macro's value.
  for (char* slash; (slash = strchr(folder, '\\'));) *slash = '/';
  // MinGW's printf has no numbered arguments.
  for (const char* at; (at = strstr(text, "%1$s"));)
    REQUIRE(asprintf(&text, "%.*s%s%s", (int)(at - text), text, folder, at + 4) > 0);
  return text;
}

// The log of a build that must fail. It is quicker than one that runs a kernel.
static const char* failure_of(const char* source, const char* options) {
  cl_program program = program_of(source);
  REQUIRE(clBuildProgram(program, 0, NULL, options, NULL, NULL) != CL_SUCCESS);
  return log_of(program);
}

// A header that stops the build, and says which one it is.
static void save_marker(const char* path, int number) {
  char text[64];
  snprintf(text, sizeof text, "#error marker_%d\n", number);
  save_text(path, text);
}

static int marker_in(const char* log) {
  const char* marker = strstr(log, "marker_");
  return marker ? atoi(marker + strlen("marker_")) : 0;
}

// The number of the first marker that a build reaches, or 0.
static int marker_of(const char* source, const char* options) {
  char text[4096];
  snprintf(text, sizeof text, "%s\n#error the end\n", source);
  return marker_in(failure_of(text, options));
}

SCENARIO(headers_are_found_however_their_folders_are_written) {
  OK(mkdir("first", 0700) || mkdir("first/deep", 0700) || mkdir("with space", 0700));
  save_text("first/a.h", "#include \"deep/b.h\"\n");
  save_text("first/deep/b.h", "#include \"../../up.h\"\n#include <c.h>\n");
  save_text("up.h", "#define UP 100\n");
  save_text("with space/c.h", "#define C 23\n");
  const char* source = "#include <a.h>\n" STORE("UP + C");
  SPECIFIED(result_of(kernel_of(source, "-I first -I \"with space\"")), 123);
  SPECIFIED(result_of(kernel_of(source, "-I./first/ -I /no/such/folder -I\"first/../with space\"")), 123);
  EXPECT(result_of(kernel_of("#include \"up.h\"\n" STORE("UP"), "")), 100);
}

SCENARIO(headers_are_found_by_absolute_paths_and_through_macros) {
  // On Linux, an absolute path that leads elsewhere in the server's process.
  const char* folder = with_current_folder(IS_WINDOWS ? "%1$s" : "/proc/self/cwd");
  char source[1024], options[1024];
  OK(mkdir("lib", 0700));
  save_text("lib/seven.h", "#define VALUE 7\n");
  snprintf(source, sizeof source, "#include \"%s/lib/seven.h\"\n" STORE("VALUE"), folder);
  EXPECT(result_of(kernel_of(source, "")), 7);
  snprintf(source, sizeof source, "#define HEADER \"%s/lib/seven.h\"\n#include HEADER\n" STORE("VALUE"),
           folder);
  EXPECT(result_of(kernel_of(source, "")), 7);
  const char* pasted =
      "#define S(x) #x\n#define T(x) S(x)\n#define P(a, b) a##b\n#include T(P(sev, en).h)\n" STORE("VALUE");
  EXPECT(result_of(kernel_of(pasted, "-I lib")), 7);
  snprintf(options, sizeof options, "-D FOLDER=%s/lib", folder);
  EXPECT(result_of(kernel_of(
             "#define S(x) #x\n#define T(x) S(x)\n#define IN(f) T(FOLDER/f)\n#include IN(seven.h)\n" STORE(
                 "VALUE"),
             options)),
         7);
  EXPECT(result_of(kernel_of(
             "#define S(x) #x\n#define T(x) S(x)\n#include T(FOLDER/seven.h)\n" STORE("VALUE"), options)),
         7);
}

// For a client on Windows.
PROGRAM(include_headers_by_windows_paths) {
  char folder[512], text[1024];
  REQUIRE(getcwd(folder, sizeof folder) && folder[1] == ':');
  save_text("My Lib/Sub/Seven.h", "#pragma once\n#include \"..\\UP.H\"\n");
  save_text("My Lib/up.h", "+ 7\n");
  const char* once = STORE("0\n#include <sub\\seven.h>\n#include \"SUB/SEVEN.H\"\n");
  EXPECT(result_of(kernel_of(once, "-I \"my lib\\\\\"")), 7);
  snprintf(text, sizeof text, "-I \"%s\\MY LIB\"", folder);
  EXPECT(result_of(kernel_of(once, text)), 7);
  snprintf(text, sizeof text, STORE("1\n#include \"%s\\my lib\\sub\\seven.h\"\n"), folder);
  EXPECT(result_of(kernel_of(text, "")), 8);
  snprintf(text, sizeof text, "#define H <%s\\My Lib\\Up.h>\n" STORE("2\n#include H\n"), folder);
  EXPECT(result_of(kernel_of(text, "")), 9);
  // Only the server's compiler knows the middle of this name.
  save_text("wide/T_64.H", "+ 64\n");
  const char* computed = STRING "#define J(a, b) a##b\n#define K(a, b) J(a, b)\n" STORE("0\n#include T(K(t_, __INTPTR_WIDTH__).h)\n");
  EXPECT(result_of(kernel_of(computed, "-I wide")), 64);
  save_text("new/tab.h", "#error on purpose\n");
  snprintf(text, sizeof text, "-I%s\\new", folder);
  REQUIRE(strstr(failure_of("#include <tab.h>", text), "tab.h:1:2"));
}

SCENARIO(a_changed_header_is_never_stale_and_its_errors_name_the_clients_file) {
  const char* source = "#include \"value.h\"\n" STORE("VALUE");
  OK(mkdir("lib", 0700));
  save_text("lib/value.h", "#define VALUE 1\n");
  SPECIFIED(result_of(kernel_of(source, "-I lib")), 1);
  save_text("lib/value.h", "#define VALUE 2\n");
  SPECIFIED(result_of(kernel_of(source, "-I lib")), 2);
  save_text("lib/value.h", "#error on purpose\n");
  cl_program program = program_of(source);
  EXPECT(clBuildProgram(program, 0, NULL, "-I lib -DOTHER", NULL, NULL), CL_BUILD_PROGRAM_FAILURE);
  REQUIRE(strstr(log_of(program), IS_WINDOWS ? "lib\\value.h" : "lib/value.h"));
}

SCENARIO(headers_are_named_by_any_macro_of_the_options_or_of_other_headers) {
  save_marker(".hidden/table.dat", 1);
  const char* source = "#include Q(WHERE/table.dat)";
  EXPECT(marker_of(source, with_current_folder("-D WHERE=%1$s/.hidden -D S(x)=#x -DQ(x)=S(x)")), 1);
  EXPECT(marker_of(STRING "#include T(WHERE/table.dat)", with_current_folder("-D \"WHERE=%1$s/.hidden\"")),
         1);
  save_text("lib/names.h", STRING "#define LAST(a, ...) __VA_ARGS__\n#define NEXT LAST(0, T(more.h))\n");
  save_text("lib/more.h", "#define ENDING dat\n#define TABLE <../.hidden/table.ENDING>\n");
  EXPECT(marker_of("#include <names.h>\n#include NEXT\n#include TABLE", "-I lib"), 1);
  // A macro that names a folder keeps its value for other uses.
  save_text("lib/empty.h", "");
  const char* options = with_current_folder("-D WHERE=%1$s/lib");
  EXPECT(result_of(kernel_of(STRING "#include T(WHERE/empty.h)\n" STORE("sizeof T(WHERE)"), options)),
         strlen(strchr(options, '=')));
}

SCENARIO(headers_are_chosen_by_the_drivers_own_macros) {
  save_marker("lib/little.h", 1);
  save_marker("lib/big.h", 2);
  SAME(marker_of(
      "#ifndef __ENDIAN_LITTLE__\n#define H <big.h>\n#else\n#define H <little.h>\n#endif\n#include H",
      "-I lib"));
  save_marker("lib/for110.h", 110);
  save_marker("lib/for120.h", 120);
  save_marker("lib/size4.h", 4);
#define JOIN STRING "#define P(a, b) a##b\n#define J(a, b) P(a, b)\n"
  EXPECT(marker_of(JOIN "#include T(J(for, __OPENCL_C_VERSION__).h)", "-I lib -cl-std=CL1.2"), 120);
  EXPECT(marker_of(JOIN "#include T(lib/J(size, __SIZEOF_INT__).h)", "-I ."), 4);
  // One directive names another file each time that it is read.
  save_text("lib/each.h", "#include T(ITEM.inc)\n#undef ITEM\n");
  save_text("lib/one.inc", "+ 1\n");
  save_text("lib/ten.inc", "+ 10\n");
  const char* twice = STORE("0\n#define ITEM one\n#include <each.h>\n#define ITEM ten\n#include <each.h>\n");
  char source[512];
  snprintf(source, sizeof source, STRING "%s", twice);
  EXPECT(result_of(kernel_of(source, "-I lib")), 11);
}

SCENARIO(headers_folders_and_macros_are_split_as_the_driver_splits_them) {
  save_marker("o'clock/n.h", 1);
  save_marker("back\\slash/n.h", 2);
  save_marker("$HOME;*#/n.h", 3);
  save_marker("plain/n.h", 4);
  SAME(marker_of("#include <n.h>", "-I o'clock -I o'clock/more"));
  EXPECT(marker_of("#include <n.h>", "-I back\\slash"), 2);
  SAME(marker_of("#include <n.h>", "-I back\\\\slash"));
  EXPECT(marker_of("#include <n.h>", "-I$HOME;*#"), 3);
  SAME(marker_of("#include <n.h>", "-I 'plain'"));
  SAME(marker_of("#include <n.h>", "-DA\t-Iplain"));
  SAME(marker_of("#include <n.h>", "-DA=\"1 -Iplain\""));
  SAME(marker_of("#include H", "-DH=\\\"plain/n.h\\\""));
  SAME(marker_of("#include H", "-DH='\"plain/n.h\"'"));
  SAME(marker_of("", "-include plain/n.h"));
  SAME(marker_of("#include <n.h>", "-isystem plain"));
}

SCENARIO(headers_are_included_by_directives_in_every_spelling) {
  save_marker("lib/sub/n.h", 1);
  save_text("lib/marked.h", "\xef\xbb\xbf#include \"sub/n.h\"");
  const char* sources[] = {
      "#include <sub//n.h>",
      "// first\r#include <sub/n.h>\r",
      "#inc\\\r\nlude <su\\ \nb/n.h>",
      "?\?=include ?\?/\n<sub/n.h>",
      "%:include<sub/n.h>",
      "/* a\n */ # /* b\n */ include /**/ <sub/n.h> // c",
      "#if 0\nit's\n#endif\nconstant char c[] = \"/*\";\n#include <marked.h>",
  };
  for (size_t i = 0; i < COUNT(sources); i++) EXPECT(marker_of(sources[i], "-I lib"), 1);
}

SCENARIO(headers_behind_links_are_one_file_and_have_their_own_neighbours) {
  save_text("real/deep/once.h", "#pragma once\n+ 1\n");
  save_text("real/deep/plain.h", "#include \"beside.h\"\n");
  save_text("real/deep/beside.h", "+ 10\n");
  save_text("other/beside.h", "+ 100\n");
  save_text("real/up.h", "+ 1000\n");
  save_text("up.h", "#error the link was not followed\n");
  OK(symlink("real/deep", "alias") || symlink("../real/deep/plain.h", "other/plain.h"));
  OK(link("real/deep/once.h", "other/hard.h"));
  EXPECT(result_of(kernel_of(STRING STORE("0\n#include <real/deep/once.h>\n#include <alias/once.h>\n"
                                          "#include <other/hard.h>\n"
                                          "#include <other/plain.h>\n#include <alias/../up.h>\n"
                                          "#include T(alias/../up.h)\n"),
                             "-I .")),
         2101);
}

static int marker_with_embedded(const char* source, const char* name, const char* text) {
  cl_program program = program_of(source), header = program_of(text);
  REQUIRE(clCompileProgram(program, 0, NULL, "-I first", 1, &header, &name, NULL, NULL) != CL_SUCCESS);
  return marker_in(log_of(program));
}

SCENARIO(headers_of_one_name_are_chosen_in_the_drivers_order) {
  save_marker("n.h", 1);
  save_marker("first/n.h", 2);
  save_marker("second/n.h", 3);
  save_marker("here.h", 4);
  save_text("second/quotes.h", "#include \"n.h\"\n");
  SAME(marker_of("#include <n.h>", "-I first -I second"));
  SAME(marker_of("#include \"n.h\"", "-I first -I second"));
  SAME(marker_of("#include <n.h>", "-I second -I ."));
  SAME(marker_of("#include <here.h>", ""));
  EXPECT(marker_of("#include <quotes.h>", "-I first -I second"), 3);
  SAME(marker_with_embedded("#include <n.h>", "n.h", "#error marker_5\n"));
  SAME(marker_with_embedded("#include \"n.h\"", "n.h", "#error marker_5\n"));
  SAME(marker_with_embedded("#include <here.h>", "here.h", "#error marker_5\n"));
  SAME(marker_with_embedded("#include <in/e.h>", "in/e.h", "#include \"n.h\"\n"));
  save_text("first/next.h", "#include_next <next.h>\n");
  save_marker("second/next.h", 6);
  EXPECT(marker_of("#include <next.h>", "-I first -I first/ -I second"), 6);
}

SCENARIO(headers_are_known_to_exist_or_not) {
  save_text("lib/there.h", "");
  OK(mkdir("lib/folder.h", 0700));
  const char* source = STRING
      "#define HAS(name) __has_include(name)\n"
      "#if __has_include(<there.h>) && __has_include(T(there.h)) && HAS(<there.h>)\n"
      "#if !__has_include(<absent.h>) && !HAS(T(absent.h)) && !HAS(<folder.h>)\n"
      "#error marker_1\n#endif\n#endif";
  EXPECT(marker_of(source, "-I lib"), 1);
  SAME(strstr(failure_of("#include <opencl-c.h>\n#error the end", ""), "not found") != NULL);
}

// 1 if the condition holds, 2 if not, and 0 if the driver refuses the options.
static int truth_of(const char* definitions, const char* condition, const char* options) {
  char source[1024];
  snprintf(source, sizeof source, "%s\n#if %s\n#error marker_1\n#else\n#error marker_2\n#endif", definitions,
           condition);
  return marker_of(source, options);
}

#define HAS "#define HAS(x) __has_include(x)\n#define APPLY(m, x) m(x)\n"

SCENARIO(headers_are_known_to_exist_through_any_macro) {
  save_text("lib/a.h", "");
  EXPECT(truth_of("#define HAVE_A __has_include(<a.h>)\n#define HAVE(x) HAVE_##x", "HAVE(A)", "-I lib"), 1);
  EXPECT(truth_of(HAS, "APPLY(HAS, <a.h>) && !APPLY(HAS, <b.h>)", "-I lib"), 1);
  EXPECT(truth_of(HAS "#define PICK(x) x", "PICK(HAS)(<a.h>)", "-I lib"), 1);
  EXPECT(truth_of("", "A && !B", "-DA=__has_include(<a.h>) -I lib -D B=__has_include(<b.h>)"), 1);
  // The answer depends on the folder of the file that asks.
  const char* asks = "#if HAS(\"near.h\")\n#define FOUND\n#endif\n";
  save_text("lib/p/asks.h", asks);
  save_text("lib/q/asks.h", asks);
  save_text("lib/p/near.h", "");
  EXPECT(truth_of(HAS "#include <p/asks.h>", "defined FOUND && !HAS(\"near.h\")", "-I lib"), 1);
  EXPECT(truth_of(HAS "#include <p/asks.h>\n#undef FOUND\n#include <q/asks.h>", "defined FOUND", "-I lib"),
         2);
}

SCENARIO(headers_are_known_to_exist_beside_a_fallback_for_older_compilers) {
  save_text("lib/a.h", "");
  const char* fallback = "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n" HAS;
  EXPECT(truth_of(fallback, "HAS(<a.h>) && !HAS(<b.h>)", "-I lib"), 1);
}

// Compilers before clang 19 have no #embed, and take the fallback.
#define HAS_DATA "#ifndef __has_embed\n#define __has_embed(x) 0\n#endif\n#define DATA(x) __has_embed(x)\n"

SCENARIO(headers_of_data_are_known_to_exist_or_not) {
  save_text("here.bin", "x");
  save_text("empty.bin", "");
  save_text("lib/near.bin", "x");
  save_text("lib/asks.h", "#if __has_embed(\"near.bin\") && DATA(\"near.bin\")\n#define FOUND\n#endif\n");
  const char* conditions[] = {
      "__has_embed(\"here.bin\") == 1 && DATA(\"here.bin\") == 1 && IN_OPTIONS(\"here.bin\") == 1",
      "__has_embed(\"empty.bin\") == 2 && DATA(T(empty.bin)) == 2",
      "DATA(\"here.bin\" limit(0)) == 2 && __has_embed(\"here.bin\" limit(1) prefix(1, 2)) == 1",
      "DATA(\"absent.bin\") || DATA(\"near.bin\") || DATA(<here.bin>) || DATA(\"here.bin\" other::thing)",
      "defined FOUND",
  };
  for (size_t i = 0; i < COUNT(conditions); i++)
    SAME(truth_of(STRING HAS_DATA "#include <asks.h>", conditions[i], "-I lib -DIN_OPTIONS=__has_embed"));
}

SCENARIO(headers_of_data_are_embedded) {
  save_text("here.bin", "\1\2\3");
  save_text("lib/near.bin", "\4");
  save_text("lib/embeds.h", "#embed \"near.bin\"\n");
  const char* source = STRING
      "constant uchar b[] = {\n#ifdef __has_embed\n#embed \"here.bin\" limit(2)\n,\n#embed T(here.bin)\n,\n"
      "#include <embeds.h>\n#else\n0\n#endif\n};\n" STORE("10 * sizeof b + b[sizeof b - 1]");
  SAME(result_of(kernel_of(source, "-I lib")));
}

SCENARIO(headers_that_the_client_cannot_see_being_named_give_an_error_with_its_reason) {
  if (!remote) return;
  save_text("a.h", "");
  save_text("renames.h", "#undef __FILE__\n#define __FILE__ \"a.h\"\n");
  const char *pasted = "__has_include in a build where ## may form", *renamed = "redefines __FILE__";
  REQUIRE(strstr(failure_of(JOIN "#if J(__has_, include)(\"a.h\")\n#endif", ""), pasted));
  REQUIRE(strstr(failure_of(JOIN "#if J(A, B)(\"a.h\")\n#endif", "-DA=__has_in -DB=clude"), pasted));
  REQUIRE(strstr(failure_of(JOIN "#define F8 __has_\n#if J(J(F, CHAR_BIT), include)(\"a.h\")\n#endif", ""),
                 pasted));
  REQUIRE(strstr(failure_of("#include \"renames.h\"\n#include __FILE__", ""), renamed));
  REQUIRE(strstr(failure_of("#include __FILE__", "-D__FILE__=<a.h>"), renamed));
  REQUIRE(!strstr(failure_of(JOIN "#if J(__has_, include)(\"a.h\")\n#endif", ""), "telecl_"));
  // The parts alone, and a new __FILE__ alone, are harmless.
  EXPECT(truth_of(JOIN "#define X __has_ include\n#define AB 1", "J(A, B) && __has_include(\"a.h\")", ""), 1);
  EXPECT(truth_of("#include \"renames.h\"", "1", ""), 1);
}

SCENARIO(headers_of_the_drivers_own_are_known_to_exist_or_not) {
  SAME(truth_of("", "__has_include(<opencl-c-base.h>)", ""));
  SAME(truth_of("#define OWN <opencl-c-base.h>", "__has_include(OWN)", ""));
  SAME(truth_of(HAS, "HAS(<opencl-c-base.h>)", ""));
  SAME(truth_of(HAS, "HAS(<stdbool.h>)", ""));
  save_text("lib/opencl-c.h", "");
  EXPECT(truth_of(HAS, "__has_include(<opencl-c.h>) && HAS(<opencl-c.h>)", "-I lib"), 1);
}

SCENARIO(headers_have_their_include_levels_and_a_source_includes_itself) {
  save_text("lib/outer.h", "#pragma once\n+ __INCLUDE_LEVEL__\n#include T(inner.h)\n#include \"outer.h\"\n");
  save_text("lib/inner.h", "+ 10 * __INCLUDE_LEVEL__\n");
  EXPECT(result_of(kernel_of(STRING STORE("0\n#include <outer.h>\n#include T(outer.h)\n"), "-I lib")), 21);
  SAME(marker_of("#ifndef AGAIN\n#define AGAIN\n#include __FILE__\n#else\n#error marker_1\n#endif", ""));
}

SCENARIO(a_header_includes_itself_by_its_last_name) {
  save_text("lib/twice.h",
            "#if defined AGAIN || !defined __FILE_NAME__\n+ 10\n#else\n#define AGAIN\n+ 1\n"
            "#include __FILE_NAME__\n#endif\n");
  SAME(result_of(kernel_of(STORE("0\n#include <lib/twice.h>\n"), "-I .")));
}

SCENARIO(headers_are_named_by_predefined_numbers) {
  save_marker("lib/bits8.h", 8);
  save_marker("0.h", 1);
  EXPECT(marker_of(JOIN "#include T(J(bits, CHAR_BIT).h)", "-I lib"), 8);
  SAME(marker_of(STRING "#include T(__COUNTER__.h)", ""));
  save_marker("lib/bits64.h", 64);
  SAME(marker_of(JOIN "#ifndef POCL_DEVICE_ADDRESS_BITS\n#define POCL_DEVICE_ADDRESS_BITS 8\n#endif\n"
                      "#include T(J(bits, POCL_DEVICE_ADDRESS_BITS).h)",
                 "-I lib"));
}

SCENARIO(headers_behind_links_are_read_once_if_a_macro_says_so) {
  save_text("lib/a.h", "#define ONCE _Pragma(\"once\")\nONCE\n+ 1\n");
  OK(mkdir("lib/other", 0700) || symlink("../a.h", "lib/other/b.h"));
  EXPECT(result_of(kernel_of(STORE("0\n#include <a.h>\n#include <other/b.h>\n"), "-I lib")), 1);
}

static bool is_intels(void) {
  char platform_name[256];
  cl_platform_id owner;
  OK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof owner, &owner, NULL));
  OK(clGetPlatformInfo(owner, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL));
  return strstr(platform_name, "Intel");
}

SCENARIO_IF(is_intels, headers_follow_the_extensions_of_intels_compiler) {
  save_marker("n.h", 1);
  save_marker("src/n.h", 2);
  save_text("src/k.cl", "");
  EXPECT(marker_of("#include <n.h>", "-I ."), 1);
  SAME(marker_of("\xc2\xa0#include\xe3\x80\x80<n.h>", "-I src"));
  SAME(marker_of("\\u00a0#include <n.h>", "-I src"));
  SAME(marker_of("#include \"n.h\"", with_current_folder("-g -s %1$s/src/k.cl")));
  const char* raw =
      "constant char s[] = R\"(\n#include <n.h>\n)\";\nstatic_assert(sizeof s != 17, \"marker_3\");";
  SAME(marker_of(raw, "-cl-std=CLC++"));
}

SCENARIO(headers_leave_no_trace_of_their_way_in_a_log) {
  const char* log = failure_of("#define N \"absent.h\"\n#include N", "");
  REQUIRE(strstr(log, "'absent.h' file not found") && !strstr(log, "telecl_"));
  save_text("lib/empty.h", "");
  cl_program program = program_of("#define N <empty.h>\n#include N\n" STORE("1"));
  OK(clBuildProgram(program, 0, NULL, "-I lib -DOWN", NULL, NULL));
  SAME(strstr(log_of(program), "compiler: -I lib -DOWN\n") != NULL);
  REQUIRE(!strstr(log_of(program), "telecl_"));
}

SCENARIO(headers_keep_their_names_and_lines) {
  save_text("lib/sub/name.h",
            "#include \\\n  \"empty.h\"\nconstant uint place = 100 * sizeof __FILE__ + __LINE__;");
  save_text("lib/sub/empty.h", "");
  EXPECT(result_of(kernel_of("#include \"sub/name.h\"\n" STORE("place + 10 * __LINE__"), "-I lib")),
         100 * sizeof "lib/sub/name.h" + 23);
  save_text("lib/wrong.h", "\n\n#error on purpose\n#include \"absent.h\"\n");
  const char* log = failure_of(STRING "#include T(wrong.h)", "-I lib");
  REQUIRE(strstr(log, IS_WINDOWS ? "lib\\wrong.h:3:" : "lib/wrong.h:3:") &&
          strstr(log, "'absent.h' file not found"));
  REQUIRE(!strstr(log, "telecl_"));
  REQUIRE(strstr(failure_of(STRING "#include T(../absent.h)", ""), "'../absent.h' file not found"));
}

SCENARIO(headers_that_macros_name_leave_argument_info_as_it_was) {
  save_text("empty.h", "");
  char name[16];
  cl_kernel kernel = kernel_of("#define H \"./empty.h\"\n#include H\n" STORE("1"), NULL);
  SAME(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_NAME, sizeof name, name, NULL));
}

SCENARIO(headers_that_cannot_be_sent_fail_only_the_builds_that_reach_them) {
  save_text("lib/value.h", "#define VALUE 3\n");
  save_text("lib/huge.h", "");
  OK(truncate("lib/huge.h", 300 * MIB) || mkfifo("lib/pipe.h", 0600) || symlink("loop.h", "lib/loop.h"));
  const char* source = STRING
      "#if WHICH == 1\n#include <huge.h>\n#elif WHICH == 2\n#include T(pipe.h)\n"
      "#elif WHICH == 3\n#include <loop.h>\n#endif\n#include <value.h>\n" STORE("VALUE");
  cl_program program = program_of(source);
  OK(clBuildProgram(program, 0, NULL, "-I lib -DWHICH=0", NULL, NULL));
  REQUIRE(!strstr(log_of(program), "TeleCL"));
  EXPECT(result_of(MAKE(clCreateKernel, program, "k")), 3);
  SPECIFIED(!strstr(failure_of(source, "-I lib -DWHICH=1"), "<huge.h>: a build's headers may have 255 MiB"),
            0);
  SPECIFIED(!strstr(failure_of(source, "-I lib -DWHICH=2"), "\"pipe.h\": it is not a regular file"), 0);
  SPECIFIED(!strstr(failure_of(source, "-I lib -DWHICH=3"), "<loop.h>: lib/loop.h cannot be opened"), 0);
}

// Prints the marker that each way of naming the file TARGET reaches: 0 for none, and 9 if it only exists.
PROGRAM(name_a_header_in_every_way) {
  const char *target = getenv("TARGET"), *name = strrchr(target, '/') + 1;
  const char* formats[] = {
      "#include \"%1$s\"",
      "#include <../../../../../../../../../../../..%1$s>",
      "#define H \"%1$s\"\n#include H",
      STRING "#include T(../../../../../../../../../../../../FOLDER/%2$s)",
      STRING "#include T(FOLDER/%2$s)",
      "#include <%2$s>",
      "#include \"nested.h\"",
      "#if __has_include(\"%1$s\")\n#error marker_9\n#endif",
      "#define HAS __has_include\n#if HAS(\"%1$s\")\n#error marker_9\n#endif",
      "#if IN_OPTIONS(\"%1$s\")\n#error marker_9\n#endif",
      "#define APPLY(m, x) m(x)\n#if APPLY(__has_include, \"%1$s\")\n#error marker_9\n#endif",
  };
  char source[2048], options[2048];
  snprintf(source, sizeof source, "#include_next <%s>\n", target);
  save_text("nested.h", source);
  const int folder = (int)(name - 1 - target);
  snprintf(options, sizeof options, "-I . -I %.*s -D FOLDER=%.*s -DIN_OPTIONS=__has_include", folder, target,
           folder, target);
  for (size_t i = 0; i < COUNT(formats); i++) {
    snprintf(source, sizeof source, formats[i], target, name);
    printf("%d", marker_of(source, options));
  }
}

// Prints the marker that each rare way of naming the file TARGET reaches, as the program above does.
PROGRAM(name_a_header_in_rare_ways) {
  const char* target = getenv("TARGET");
  const char* formats[] = {
      JOIN "#if J(__has_, include)(\"%s\")\n#error marker_9\n#endif",
      JOIN "#if J(__has_, include_next)(\"%s\")\n#error marker_9\n#endif",
      JOIN "#if J(__has_, embed)(\"%s\")\n#error marker_9\n#endif",
      HAS_DATA "#if DATA(\"%s\")\n#error marker_9\n#endif",
      "#include \"renames.h\"\n#include __FILE__",
  };
  char text[2048];
  snprintf(text, sizeof text, "#undef __FILE__\n#define __FILE__ \"%s\"\n", target);
  save_text("renames.h", text);
  for (size_t i = 0; i < COUNT(formats); i++) {
    snprintf(text, sizeof text, formats[i], target);
    printf("%d", marker_of(text, ""));
  }
  snprintf(text, sizeof text, "-D__FILE__=<%s>", target);
  printf("%d", marker_of("#include __FILE__", text));
}
