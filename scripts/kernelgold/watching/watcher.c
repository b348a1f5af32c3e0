/* Preloaded into a step and all that it starts. It appends to a journal each path that a process looks at,
 * with what was there at that moment, and otherwise leaves every call as it is. journal.py reads the records.
 *
 * It keeps no descriptor open, takes no lock of its own and allocates nothing, so that it is safe after
 * vfork and in signal handlers. It makes its own system calls, which sanitizers do not intercept. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include <asm/stat.h>

/* Declared here, since the C library's headers would also declare what is defined below, with other types. */
long syscall(long number, ...);
char* getenv(const char* name);
int snprintf(char* text, size_t size, const char* format, ...);
extern char** environ;

#define EXPORT __attribute__((visibility("default")))
#define APART __attribute__((noinline))

enum { READ = 'r', LOOK = 's', WRITE = 'w', LIST = 'l', IMPORT = 'm', RUN = 'x', STAMP = 'c' };
enum { LOADED = 'L', SOUGHT = 'n', SEARCHED = 'P' };
enum { TYPE = 0170000, REGULAR = 0100000, FOLDER = 0040000, X_OK = 1, SLOTS = 1 << 15 };

#define JOURNAL "KERNELGOLD_JOURNAL="
#define GROUP "KERNELGOLD_GROUP_ID="
#define PRELOAD "LD_PRELOAD="
#define ASAN "ASAN_OPTIONS="
#define ANY_LINK_ORDER "verify_asan_link_order=0"

static char journal_entry[PATH_MAX], group_entry[256], own_path[PATH_MAX];
static const char* journal;
static int started, paused;
static long pid_that_loads;
static unsigned long long libraries_seen;
static uint64_t noted[SLOTS];

static int begins(const char* text, const char* start) { return strncmp(text, start, strlen(start)) == 0; }

static const char* entry_in(char* const* env, const char* name) {
  for (; env && *env; ++env)
    if (begins(*env, name)) return *env;
  return 0;
}

static void start(void) {
  if (started || !environ) return;
  const char *entry = entry_in(environ, JOURNAL), *group = entry_in(environ, GROUP);
  snprintf(journal_entry, sizeof journal_entry, "%s", entry ? entry : JOURNAL);
  snprintf(group_entry, sizeof group_entry, "%s", group ? group : "");
  if (journal_entry[strlen(JOURNAL)]) journal = journal_entry + strlen(JOURNAL);
  started = 1;
}

static int status_of(int folder, const char* path, struct stat* status, int flags) {
  return syscall(SYS_newfstatat, folder, path, status, flags);
}

/* A full table only repeats records. */
static int is_new(const char* text, size_t length) {
  uint64_t hash = 14695981039346656037ull;
  while (length--) hash = (hash ^ (unsigned char)*text++) * 1099511628211ull;
  if (noted[hash % SLOTS] == hash) return 0;
  noted[hash % SLOTS] = hash;
  return 1;
}

static int is_device(const char* path) {
  return begins(path, "/proc/") || begins(path, "/sys/") || (begins(path, "/dev/") && !begins(path, "/dev/shm/"));
}

/* A record is: kind, process id, tab, what was there, tab, absolute path, NUL. */
APART static void record(char kind, int folder, const char* path) {
  char line[PATH_MAX + 128], there[96] = "absent";
  struct stat status;
  if (kind == SOUGHT || kind == SEARCHED || kind == LOADED) {
    there[0] = 0;
  } else if (status_of(folder, path, &status, 0) == 0) {
    if ((status.st_mode & TYPE) == REGULAR)
      snprintf(there, sizeof there, "%lld %lld %lld %llu", (long long)status.st_size,
               status.st_mtime * 1000000000ll + (long long)status.st_mtime_nsec,
               status.st_ctime * 1000000000ll + (long long)status.st_ctime_nsec, (unsigned long long)status.st_ino);
    else if ((status.st_mode & TYPE) == FOLDER)
      strcpy(there, "folder");
    else
      return;
  }
  long length = snprintf(line, sizeof line, "%c%ld\t%s\t", kind, syscall(SYS_getpid), there);
  if (path[0] != '/' && kind != SOUGHT) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    long more = folder == AT_FDCWD ? syscall(SYS_getcwd, line + length, PATH_MAX) - 1
                                   : syscall(SYS_readlinkat, AT_FDCWD, link, line + length, PATH_MAX);
    if (more <= 0) return;
    length += more;
    line[length++] = '/';
  }
  if (length + strlen(path) >= sizeof line) return;
  length = stpcpy(line + length, path) + 1 - line;
  if (!is_new(line, length)) return;
  long file = syscall(SYS_openat, AT_FDCWD, journal, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return;
  /* With a record lost, as on a full disk, no journal is better than a part of one. */
  if (syscall(SYS_write, file, line, length) != length) syscall(SYS_unlinkat, AT_FDCWD, journal, 0);
  syscall(SYS_close, file);
}

/* Each folder of a list such as LD_LIBRARY_PATH or a RUNPATH, which `owner` has. */
APART static void record_searched(const char* list, const char* owner) {
  const char* slash = strrchr(owner, '/');
  for (const char* end; list && *list; list = *end ? end + 1 : end) {
    char folder[PATH_MAX];
    end = strchrnul(list, ':');
    int skipped = begins(list, "$ORIGIN") ? 7 : begins(list, "${ORIGIN}") ? 9 : 0;
    snprintf(folder, sizeof folder, "%.*s%.*s", skipped && slash ? (int)(slash - owner) : 0, owner,
             (int)(end - list) - skipped, list + skipped);
    record(SEARCHED, AT_FDCWD, folder[0] ? folder : ".");
  }
}

static int record_library(struct dl_phdr_info* library, size_t size, void* count) {
  (void)size;
  if (library->dlpi_adds == libraries_seen) return 1;
  *(unsigned long long*)count = library->dlpi_adds;
  char program[PATH_MAX] = "";
  const char* path = library->dlpi_name;
  if (!path[0] && syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, PATH_MAX - 1) > 0) path = program;
  if (!strchr(path, '/') || strcmp(path, own_path) == 0) return 0;
  record(path == program ? READ : LOADED, AT_FDCWD, path);
  for (int index = 0; index < library->dlpi_phnum; ++index) {
    if (library->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
    const ElfW(Dyn)* dynamic = (const ElfW(Dyn)*)(library->dlpi_addr + library->dlpi_phdr[index].p_vaddr);
    ElfW(Addr) strings = 0;
    for (const ElfW(Dyn)* entry = dynamic; entry->d_tag != DT_NULL; ++entry)
      if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
    if (strings < library->dlpi_addr) strings += library->dlpi_addr;
    for (const ElfW(Dyn)* entry = dynamic; entry->d_tag != DT_NULL; ++entry)
      if (entry->d_tag == DT_RPATH || entry->d_tag == DT_RUNPATH)
        record_searched((const char*)(strings + entry->d_un.d_val), path);
  }
  return 0;
}

/* The loader opens files by itself, so it is asked afterwards what it has loaded. */
static void record_libraries(void) {
  unsigned long long count = libraries_seen;
  dl_iterate_phdr(record_library, &count);
  libraries_seen = count;
}

static int is_watching(void) {
  start();
  return journal && !paused;
}

APART static void note(char kind, int folder, const char* path) {
  if (!is_watching() || !path || !path[0]) return;
  int error = errno;
  if (pid_that_loads && pid_that_loads == syscall(SYS_getpid)) record_libraries();
  if (!is_device(path)) record(kind, folder, path);
  errno = error;
}

EXPORT int kernelgold_pause(int pause) {
  int before = paused;
  paused = pause;
  return before;
}

/* For a forked step or rank, which has a journal and a group of its own. */
EXPORT void kernelgold_use_journal(const char* path) {
  const char* group = entry_in(environ, GROUP);
  snprintf(journal_entry, sizeof journal_entry, JOURNAL "%s", path);
  snprintf(group_entry, sizeof group_entry, "%s", group ? group : "");
}

__attribute__((constructor)) static void on_start(int argc, char** argv) {
  Dl_info library;
  if (dladdr(&started, &library)) snprintf(own_path, sizeof own_path, "%s", library.dli_fname);
  if (!is_watching()) return;
  int error = errno;
  note(RUN, AT_FDCWD, (const char*)getauxval(AT_EXECFN));
  if (argc > 0 && argv[0] && argv[0][0] == '/') note(LOOK, AT_FDCWD, argv[0]); /* a script's interpreter */
  record_searched(getenv("LD_LIBRARY_PATH"), "");
  record_libraries();
  errno = error;
}

__attribute__((destructor)) static void at_end(void) {
  if (is_watching() && pid_that_loads == syscall(SYS_getpid)) record_libraries();
}

/* Defines `name` to run the statements and then the C library's own. That one is looked up at the start, since
 * dlsym takes locks and clears what dlerror would say; only another library's constructor can come sooner. */
#define WATCH(type, name, parameters, arguments, ...)                      \
  static type(*next_##name) parameters;                                    \
  __attribute__((constructor)) static void find_##name(void) {             \
    if (!(next_##name = (type(*) parameters)dlsym(RTLD_NEXT, #name))) dlerror(); \
  }                                                                        \
  EXPORT type name parameters {                                            \
    if (!next_##name) find_##name();                                       \
    if (!next_##name) return errno = ENOSYS, (type)-1;                     \
    __VA_ARGS__;                                                           \
    return next_##name arguments;                                          \
  }

/* Python trusts bytecode by its source's size and mtime, which an edit may keep. The change time it cannot. */
APART static int is_outdated_bytecode(const char* path) {
  const char* cache = path ? strstr(path, "__pycache__/") : 0;
  if (!cache || !is_watching() || strstr(path, "/lib/python") || strstr(path, "-packages/")) return 0;
  const char *name = cache + strlen("__pycache__/"), *dot = strchr(name, '.');
  if (!dot || strcmp(strrchr(name, '.'), ".pyc") != 0) return 0;
  char source[PATH_MAX];
  snprintf(source, sizeof source, "%.*s%.*s.py", (int)(cache - path), path, (int)(dot - name), name);
  struct stat compiled, text;
  int error = errno, outdated = 0;
  for (int flags = 0; flags <= AT_SYMLINK_NOFOLLOW; flags += AT_SYMLINK_NOFOLLOW)
    if (status_of(AT_FDCWD, path, &compiled, 0) == 0 && status_of(AT_FDCWD, source, &text, flags) == 0)
      outdated |= text.st_ctime != compiled.st_ctime ? text.st_ctime > compiled.st_ctime
                                                     : text.st_ctime_nsec >= compiled.st_ctime_nsec;
  errno = outdated ? ENOENT : error;
  return outdated;
}

/* Returns whether the file is to be taken for absent. */
static int note_open(int folder, const char* path, int flags) {
  int mode = flags & O_ACCMODE;
  if (flags & (O_PATH | O_DIRECTORY)) return note(LOOK, folder, path), 0;
  if (mode != O_WRONLY && !(flags & (O_TRUNC | O_EXCL))) note(READ, folder, path);
  if (mode != O_RDONLY || flags & O_CREAT) return note(WRITE, folder, path), 0;
  return is_outdated_bytecode(path);
}

static int flags_of(const char* mode) {
  int both = strchr(mode, '+') != 0;
  if (mode[0] == 'r') return both ? O_RDWR : O_RDONLY;
  return (both ? O_RDWR : O_WRONLY) | (mode[0] == 'w' ? O_TRUNC : 0);
}

#define OPEN(name, folder, parameters, arguments)                                                      \
  WATCH(int, name, parameters, arguments, va_list more; va_start(more, flags);                         \
        int mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(more, int) : 0; va_end(more);              \
        if (note_open(folder, path, flags)) return -1)
#define OPENS(suffix)                                                                                          \
  OPEN(open##suffix, AT_FDCWD, (const char* path, int flags, ...), (path, flags, mode))                        \
  OPEN(openat##suffix, folder, (int folder, const char* path, int flags, ...), (folder, path, flags, mode))    \
  WATCH(int, __open##suffix##_2, (const char* path, int flags), (path, flags), note_open(AT_FDCWD, path, flags)) \
  WATCH(int, __openat##suffix##_2, (int folder, const char* path, int flags), (folder, path, flags),           \
        note_open(folder, path, flags))                                                                        \
  WATCH(int, creat##suffix, (const char* path, int mode), (path, mode), note(WRITE, AT_FDCWD, path))           \
  WATCH(void*, fopen##suffix, (const char* path, const char* mode), (path, mode),                              \
        note_open(AT_FDCWD, path, flags_of(mode)))                                                             \
  WATCH(void*, freopen##suffix, (const char* path, const char* mode, void* file), (path, mode, file),          \
        note_open(AT_FDCWD, path, flags_of(mode)))                                                             \
  WATCH(int, scandir##suffix, (const char* path, void* a, void* b, void* c), (path, a, b, c),                  \
        note(LIST, AT_FDCWD, path))
OPENS()
OPENS(64)

/* Which of these the C library has depends on its version. On a 64-bit system they are all one system call. */
#define STAT(name, folder, flags, ...) \
  EXPORT int name(__VA_ARGS__) { return note(LOOK, folder, path), status_of(folder, path, status, flags); }
#define VERSION __attribute__((unused)) int version
#define STATS(suffix)                                                                                   \
  STAT(stat##suffix, AT_FDCWD, 0, const char* path, void* status)                                       \
  STAT(lstat##suffix, AT_FDCWD, AT_SYMLINK_NOFOLLOW, const char* path, void* status)                    \
  STAT(fstatat##suffix, folder, flags, int folder, const char* path, void* status, int flags)           \
  STAT(__xstat##suffix, AT_FDCWD, 0, VERSION, const char* path, void* status)                           \
  STAT(__lxstat##suffix, AT_FDCWD, AT_SYMLINK_NOFOLLOW, VERSION, const char* path, void* status)        \
  STAT(__fxstatat##suffix, folder, flags, VERSION, int folder, const char* path, void* status, int flags)
STATS()
STATS(64)

/* Python's, where it is loaded. */
#define WEAK __attribute__((weak))
WEAK void *PyGILState_GetThisThreadState(void), *PyEval_GetGlobals(void), *PyDict_GetItemString(void*, const char*);
WEAK int PyGILState_Check(void), PyGILState_Ensure(void);
WEAK void PyGILState_Release(int), PyErr_Clear(void);
WEAK const char* PyUnicode_AsUTF8(void*);

/* Whether a listing is Python's search for modules, to which other files do not matter. The interpreter is
 * asked only if the call is its own: it has then just let go of its lock, and takes it again right after. */
APART static int is_for_an_import(void* caller) {
  Dl_info calling, python;
  if (!is_watching() || !PyGILState_Check || !dladdr(caller, &calling) || !dladdr(PyGILState_Check, &python) ||
      calling.dli_fbase != python.dli_fbase || !PyGILState_GetThisThreadState() || PyGILState_Check())
    return 0;
  int error = errno, state = PyGILState_Ensure();
  void *globals = PyEval_GetGlobals(), *name = globals ? PyDict_GetItemString(globals, "__name__") : 0;
  const char* module = name ? PyUnicode_AsUTF8(name) : "";
  if (!module) module = "", PyErr_Clear();
  int is_import = begins(module, "_frozen_importlib") || begins(module, "importlib._bootstrap") ||
                  begins(module, "importlib.metadata") || begins(module, "importlib_metadata") ||
                  strcmp(module, "site") == 0;
  PyGILState_Release(state);
  errno = error;
  return is_import;
}

#define HERE(kind, path) note(kind, AT_FDCWD, path)
WATCH(int, statx, (int at, const char* path, int a, unsigned b, void* c), (at, path, a, b, c), note(LOOK, at, path))
WATCH(int, access, (const char* path, int mode), (path, mode), HERE(LOOK, path))
WATCH(int, eaccess, (const char* path, int mode), (path, mode), HERE(LOOK, path))
WATCH(int, euidaccess, (const char* path, int mode), (path, mode), HERE(LOOK, path))
WATCH(int, faccessat, (int at, const char* path, int a, int b), (at, path, a, b), note(LOOK, at, path))
WATCH(long, readlink, (const char* path, char* a, size_t b), (path, a, b), HERE(LOOK, path))
WATCH(long, readlinkat, (int at, const char* path, char* a, size_t b), (at, path, a, b), note(LOOK, at, path))
WATCH(char*, __realpath_chk, (const char* path, char* into, size_t size), (path, into, size), HERE(LOOK, path))
WATCH(char*, canonicalize_file_name, (const char* path), (path), HERE(LOOK, path))
/* Some C libraries give dlsym their oldest realpath, which takes no null pointer. */
WATCH(char*, realpath, (const char* path, char* into), (path, into), if (!into) return canonicalize_file_name(path);
      HERE(LOOK, path))
WATCH(int, chdir, (const char* path), (path), HERE(LOOK, path))
WATCH(void*, opendir, (const char* path), (path),
      HERE(is_for_an_import(__builtin_return_address(0)) ? IMPORT : LIST, path))
WATCH(void*, fdopendir, (int folder), (folder), note(LIST, folder, "."))

#ifdef __GLIBC__
/* glob lists folders by calls of its own, unless it is given others. */
int closedir(void* folder);
void* readdir(void* folder);
enum { WITH_CALLS = 1 << 9 };
struct matches {
  size_t count;
  char** paths;
  size_t offset;
  int flags;
  void* calls[5];
};
#define GLOB(name)                                                                                          \
  WATCH(int, name, (const char* pattern, int flags, void* on_error, struct matches* found),                 \
        (pattern, flags, on_error, found), if (found && !(flags & WITH_CALLS)) {                            \
          memcpy(found->calls, (void*[]){closedir, readdir, opendir, lstat, stat}, sizeof found->calls);    \
          int result = next_##name(pattern, flags | WITH_CALLS, on_error, found);                           \
          return found->flags &= ~WITH_CALLS, result;                                                       \
        })
GLOB(glob)
GLOB(glob64)
#endif

WATCH(int, chmod, (const char* path, int mode), (path, mode), HERE(STAMP, path))
WATCH(int, fchmodat, (int at, const char* path, int a, int b), (at, path, a, b), note(STAMP, at, path))
WATCH(int, utimensat, (int at, const char* path, void* a, int b), (at, path, a, b), note(STAMP, at, path))
WATCH(int, mkdir, (const char* path, int mode), (path, mode), HERE(WRITE, path))
WATCH(int, mkdirat, (int at, const char* path, int mode), (at, path, mode), note(WRITE, at, path))
WATCH(int, rmdir, (const char* path), (path), HERE(WRITE, path))
WATCH(int, remove, (const char* path), (path), HERE(WRITE, path))
WATCH(int, unlink, (const char* path), (path), HERE(WRITE, path))
WATCH(int, unlinkat, (int at, const char* path, int flags), (at, path, flags), note(WRITE, at, path))
WATCH(int, symlink, (const char* to, const char* path), (to, path), HERE(WRITE, path))
WATCH(int, symlinkat, (const char* to, int at, const char* path), (to, at, path), note(WRITE, at, path))
WATCH(int, link, (const char* from, const char* to), (from, to), HERE(WRITE, to))
WATCH(int, linkat, (int a, const char* from, int b, const char* to, int c), (a, from, b, to, c), note(WRITE, b, to))
WATCH(int, rename, (const char* from, const char* to), (from, to), HERE(WRITE, from), HERE(WRITE, to))
WATCH(int, renameat, (int a, const char* from, int b, const char* to), (a, from, b, to), note(WRITE, a, from),
      note(WRITE, b, to))
WATCH(int, renameat2, (int a, const char* from, int b, const char* to, unsigned c), (a, from, b, to, c),
      note(WRITE, a, from), note(WRITE, b, to))

APART static void note_dlopen(const char* name) {
  if (name) note(strchr(name, '/') ? READ : SOUGHT, AT_FDCWD, name);
  pid_that_loads = syscall(SYS_getpid);
}

/* This must end in a jump and not a call: the loader searches the RUNPATH of whoever it returns to. */
WATCH(void*, dlopen, (const char* name, int flags), (name, flags), note_dlopen(name))

/* The program, and each place on PATH that is tried before it. */
APART static void note_program(const char* name, int searches) {
  if (!searches || strchr(name, '/')) return note(RUN, AT_FDCWD, name);
  int error = errno;
  const char *list = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin", *end;
  do {
    char path[PATH_MAX];
    end = strchrnul(list, ':');
    snprintf(path, sizeof path, "%.*s%s/%s", (int)(end - list), list, end == list ? "." : "", name);
    note(RUN, AT_FDCWD, path);
    if (syscall(SYS_faccessat, AT_FDCWD, path, X_OK) == 0) break;
    list = end + 1;
  } while (*end);
  errno = error;
}

static size_t count_of(char* const* words) {
  size_t count = 0;
  while (words && words[count]) ++count;
  return count;
}

static const char* value_in(char* const* env, const char* name) {
  const char* entry = entry_in(env, name);
  return entry ? entry + strlen(name) : "";
}

/* `env`, with what a child needs in order to be watched too, even after `env -i`. */
static char** carried(char* const* env, char** into, char* preload, size_t size, char* asan, size_t asan_size) {
  char** end = into;
  const char *preloaded = value_in(env, PRELOAD), *options = value_in(env, ASAN);
  int joins = is_watching() && own_path[0] && !strstr(preloaded, own_path);
  int excuses = is_watching() && !strstr(options, ANY_LINK_ORDER);
  if (paused) *end++ = JOURNAL;
  if (is_watching() && !entry_in(env, JOURNAL)) *end++ = journal_entry;
  if (group_entry[0] && !entry_in(env, GROUP)) *end++ = group_entry;
  if (joins) snprintf(*end++ = preload, size, PRELOAD "%s%s%s", preloaded, preloaded[0] ? ":" : "", own_path);
  /* AddressSanitizer refuses to start unless its library is the first, or it is told not to mind. */
  if (excuses) snprintf(*end++ = asan, asan_size, ASAN ANY_LINK_ORDER "%s%s", options[0] ? ":" : "", options);
  for (; env && *env; ++env)
    if (!(paused && begins(*env, JOURNAL)) && !(joins && begins(*env, PRELOAD)) && !(excuses && begins(*env, ASAN)))
      *end++ = *env;
  *end = 0;
  return into;
}

#define STARTING(searches)                                                                                     \
  note_program(path, searches);                                                                                \
  char *words[count_of(env) + 5], preload[strlen(value_in(env, PRELOAD)) + strlen(own_path) + 16],             \
      asan[strlen(value_in(env, ASAN)) + 64];                                                                  \
  env = carried(env, words, preload, sizeof preload, asan, sizeof asan)
#define EXEC(name, searches) \
  WATCH(int, name, (const char* path, char* const* argv, char* const* env), (path, argv, env), STARTING(searches))
#define SPAWN(name, searches)                                                                         \
  WATCH(int, name, (int* pid, const char* path, void* a, void* b, char* const* argv, char* const* env), \
        (pid, path, a, b, argv, env), STARTING(searches))
EXEC(execve, 0)
EXEC(execvpe, 1)
SPAWN(posix_spawn, 0)
SPAWN(posix_spawnp, 1)

EXPORT int execv(const char* path, char* const* argv) { return execve(path, argv, environ); }
EXPORT int execvp(const char* path, char* const* argv) { return execvpe(path, argv, environ); }

#define EXEC_LISTED(name, exec, env)                                     \
  EXPORT int name(const char* path, const char* first, ...) {            \
    va_list more;                                                        \
    size_t count = 1;                                                    \
    va_start(more, first);                                               \
    while (first && va_arg(more, char*)) ++count;                        \
    va_end(more);                                                        \
    char* argv[count + 1];                                               \
    argv[0] = (char*)first;                                              \
    va_start(more, first);                                               \
    for (size_t i = 1; first && i <= count; ++i) argv[i] = va_arg(more, char*); \
    char* const* given = env;                                            \
    va_end(more);                                                        \
    return exec(path, argv, given);                                      \
  }
EXEC_LISTED(execl, execve, environ)
EXEC_LISTED(execlp, execvpe, environ)
EXEC_LISTED(execle, execve, va_arg(more, char**))
