/* The native method of Known.java, which calls back into Java. */
#include <jni.h>

__attribute__((noipa)) static jlong native_spin(jlong count)
{
	unsigned long total = 1;

	while (count--)
		total = total * 31 + (total >> 7);
	return total;
}

JNIEXPORT jlong JNICALL Java_Known_outward(JNIEnv *env, jclass class, jint count)
{
	jmethodID inward = (*env)->GetStaticMethodID(env, class, "inward", "(I)J");

	return native_spin(count) ^ (*env)->CallStaticLongMethod(env, class, inward, count);
}
