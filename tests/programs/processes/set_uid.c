/* Root runs a copy of this program that is set-uid to an unprivileged user, and it becomes that
 * user. */
#include "check.h"
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

int main(int argc, char **argv) {
    if (argc > 1) return CHECK(getuid() == 0 && geteuid() == 65534), 0;
    struct statvfs disk;
    skip_unless(geteuid() == 0, "only root can give a file away");
    skip_unless(statvfs(".", &disk) == 0 && !(disk.f_flag & ST_NOSUID),
                "this disk ignores set-uid");
    int copy = creat("copy", 0700);
    CHECK(sendfile(copy, open(argv[0], O_RDONLY), 0, 1 << 30) > 0);
    CHECK(fchown(copy, 65534, 0) == 0 && fchmod(copy, S_ISUID | 0700) == 0 && close(copy) == 0);
    CHECK(execl("./copy", "copy", "again", NULL) == 0);
}
