#include "elf_image.h"

#include <string.h>

static const Elf64_Ehdr *header(const char *image) { return (const Elf64_Ehdr *)image; }

static const Elf64_Shdr *sections(const char *image) { return (const Elf64_Shdr *)(image + header(image)->e_shoff); }

size_t elf_size(const char *image) {
    size_t size = header(image)->e_shoff + header(image)->e_shnum * sizeof(Elf64_Shdr);
    for (int i = 0; i < header(image)->e_shnum; i++) {
        const Elf64_Shdr *section = &sections(image)[i];
        if (section->sh_type == SHT_PROGBITS && section->sh_offset + section->sh_size > size)
            size = section->sh_offset + section->sh_size;
    }
    size_t segments = header(image)->e_phoff + header(image)->e_phnum * sizeof(Elf64_Phdr);
    return segments > size ? segments : size;
}

const Elf64_Shdr *elf_section(const char *image, const char *prefix, const char *suffix) {
    const char *names = image + sections(image)[header(image)->e_shstrndx].sh_offset;
    size_t length = strlen(prefix);
    for (int i = 0; i < header(image)->e_shnum; i++) {
        const char *name = names + sections(image)[i].sh_name;
        if (strncmp(name, prefix, length) == 0 && strcmp(name + length, suffix) == 0)
            return &sections(image)[i];
    }
    return NULL;
}

Symbols elf_symbols(const char *image) {
    const Elf64_Shdr *table = elf_section(image, ".symtab", "");
    if (!table)
        return (Symbols){0};
    return (Symbols){
        .entries = (const Elf64_Sym *)(image + table->sh_offset),
        .count = table->sh_size / sizeof(Elf64_Sym),
        .names = image + sections(image)[table->sh_link].sh_offset,
    };
}
