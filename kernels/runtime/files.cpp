#include "runtime/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "runtime/descriptor.h"

namespace kg {
namespace {

Descriptor open_to_write(const std::string& path, int mode) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | mode, 0666));
  if (!file.is_open()) fail_with_errno("cannot write " + path);
  return file;
}

void write_all(const Descriptor& file, const std::string& path, const void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t written = write(file.get(), static_cast<const char*>(data) + done, bytes - done);
    if (written < 0 && errno != EINTR) fail_with_errno("cannot write " + path);
    if (written > 0) done += static_cast<size_t>(written);
  }
}

// Network file systems report a full disk only on closing.
void finish(Descriptor& file, const std::string& path) {
  if (close(file.release()) != 0) fail_with_errno("cannot write " + path);
}

}  // namespace

void expect_size(const std::string& path, size_t bytes) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_with_errno("cannot read " + path);
  if (!S_ISREG(status.st_mode)) fail("cannot read " + path + ": not a regular file");
  const auto found = static_cast<size_t>(status.st_size);
  if (found != bytes) {
    fail(path + " is too " + (found < bytes ? "short" : "long") + ": it has " + std::to_string(found) +
         " bytes, and this shape needs " + std::to_string(bytes));
  }
}

void read_start(const std::string& path, void* data, size_t bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY));
  if (!file.is_open()) fail_with_errno("cannot read " + path);
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = read(file.get(), static_cast<char*>(data) + done, bytes - done);
    if (got < 0 && errno != EINTR) fail_with_errno("cannot read " + path);
    if (got == 0) fail(path + " shrank while it was being read");
    if (got > 0) done += static_cast<size_t>(got);
  }
}

void write_file(const std::string& path, const void* data, size_t bytes, size_t zeros) {
  Descriptor file = open_to_write(path, O_TRUNC);
  write_all(file, path, data, bytes);
  if (zeros > 0 && ftruncate(file.get(), static_cast<off_t>(bytes + zeros)) != 0) {
    fail_with_errno("cannot write " + path);
  }
  finish(file, path);
}

void report_duration(double microseconds) {
  const std::string path = "report.csv";
  Descriptor file = open_to_write(path, O_APPEND);
  const bool is_new = lseek(file.get(), 0, SEEK_END) == 0;
  const std::string text = (is_new ? "duration_us\n" : "") + std::to_string(microseconds) + "\n";
  write_all(file, path, text.data(), text.size());
  finish(file, path);
}

}  // namespace kg
