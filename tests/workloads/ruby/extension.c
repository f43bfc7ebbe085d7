/* An extension of Ruby for known.rb, which works by itself and calls back. */
#include <ruby.h>

__attribute__((noipa)) static void extension_loop(long count)
{
	for (volatile long i = 0; i < count; i++)
		continue;
}

static VALUE extension_work(VALUE self, VALUE count)
{
	extension_loop(NUM2LONG(count));
	return self;
}

/* The blocks are short, so that many samples fall on the way into one or out of it. */
static VALUE extension_visit(VALUE self)
{
	for (int i = 0; i < 20; i++)
		rb_yield(INT2FIX(i));
	return self;
}

static VALUE extension_send(VALUE self, VALUE name)
{
	rb_funcall(self, SYM2ID(name), 1, INT2FIX(200));
	return self;
}

void Init_extension(void)
{
	VALUE module = rb_define_module("Extension");

	rb_define_module_function(module, "work", extension_work, 1);
	rb_define_module_function(module, "visit", extension_visit, 0);
	rb_define_module_function(module, "relay", extension_send, 1);
}
